// The Node workloads of the collector's suite. Usage: neglect.js MODE
'use strict';
const { execSync, spawn } = require('child_process');
const fs = require('fs');
const { Worker, workerData } = require('worker_threads');

const modes = {
  // idle echoes its input, and is in epoll meanwhile.
  idle() {
    console.log('ready');
    process.stdin.pipe(process.stdout);
    setInterval(() => {}, 1 << 30);
  },

  // spawning has libuv's handler of SIGCHLD, and children that it does wait for.
  spawning() {
    setInterval(() => spawn('true'), 500);
  },

  // blocked keeps its event loop from running while its children exit.
  blocked() {
    hold(() => fs.readFileSync(0));
  },

  // sync does so while its thread idles in the private loop of execSync.
  sync() {
    hold(() => execSync('cat', { stdio: 'inherit' }));
  },

  // hangup is sync in a signal's handler. The loop has then read the children's
  // SIGCHLD along with that signal, and has not got to it yet.
  hangup() {
    process.on('SIGHUP', () => execSync('cat', { stdio: 'inherit' }));
    process.kill(process.pid, 'SIGHUP');
    hold(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 900));
  },

  // worker has that happen in a worker, while the main loop is idle.
  worker() {
    new Worker(__filename, { workerData: 'blocked' });
  },
};

function hold(block) {
  const jobs = 20;
  const lost = [jobs / 2, jobs / 2];
  for (let i = 0; i < jobs; i++) {
    const want = i % 2;
    spawn(want ? 'false' : 'true', { stdio: 'ignore' }).on('exit', (code) => {
      lost[want] -= code === want;
    });
  }
  fs.writeSync(1, 'holding\n');
  block();
  process.on('exit', () => fs.writeSync(1, `lost ${lost[0]} successes and ${lost[1]} failures\n`));
}

modes[workerData ?? process.argv[2]]();
