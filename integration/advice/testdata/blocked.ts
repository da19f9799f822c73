for (let i = 0; i < 4; i++) {
  Bun.spawn(["/programs/child"]);
}
console.log("done");
Bun.spawnSync(["sleep", "3600"]); // LEAK
await Bun.spawn(["sleep", "3600"]).exited; // FIX
