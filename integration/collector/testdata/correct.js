// The private loop of spawnSync gets a lower descriptor than the main one, which
// has read the child's SIGCHLD and has not got to it yet.
'use strict';
const { spawn, spawnSync } = require('child_process');
const fs = require('fs');

let result = 'no exit event';
fs.writeSync(1, 'ready\n');
process.on('SIGHUP', () => {
  fs.closeSync(3);
  spawnSync('sleep', ['18'], { stdio: 'ignore' });
  setTimeout(() => fs.writeSync(1, `result: ${result}\n`), 1000);
});
process.kill(process.pid, 'SIGHUP');
spawn('false', { stdio: 'ignore' }).on('exit', (code) => {
  result = `status ${code}`;
});
Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 900);
setInterval(() => {}, 1 << 30);
