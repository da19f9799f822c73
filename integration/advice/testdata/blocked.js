const { execFile, execFileSync, spawn } = require("child_process");

for (let i = 0; i < 4; i++) {
  spawn("/programs/child", { stdio: "inherit" });
}
console.log("done");
execFileSync("sleep", ["3600"]); // LEAK
execFile("sleep", ["3600"]); // FIX
