// Each round starts a child, and changes a file so that Bun loads the program anew.
import round from "./round.ts";

clearInterval(globalThis.editor);
if (round < 4) {
  // The child ends only after the last reload.
  Bun.spawn(["sh", "-c", "until [ -e /tmp/done ]; do sleep 0.1; done; /programs/child"]);
  globalThis.editor = setInterval(() => Bun.write("round.ts", `export default ${round + 1}`), 200);
} else {
  await Bun.write("/tmp/done", "");
  console.log("done");
  setInterval(() => {}, 1e6);
}
