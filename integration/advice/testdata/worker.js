const { spawn } = require("child_process");
const { once } = require("events");
const { Worker, isMainThread, parentPort } = require("worker_threads");

async function main() {
  for (let i = 0; i < 4; i++) {
    const worker = new Worker(__filename);
    await once(worker, "message");
    await worker.terminate();
  }
  console.log("done");
  setInterval(() => {}, 1e6);
}

async function work() {
  const child = spawn("sh", ["-c", "sleep 2; exec /programs/child"], { stdio: "inherit" });
  await once(child, "exit"); // FIX
  parentPort.postMessage("finished");
}

isMainThread ? main() : work();
