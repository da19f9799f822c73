// The Node workloads of the collector's suite. Usage: neglect.js MODE
'use strict';
const { spawn } = require('child_process');
const fs = require('fs');

const modes = {
  // idle echoes its input, and is in epoll meanwhile.
  idle() {
    console.log('ready');
    process.stdin.pipe(process.stdout);
    setInterval(() => {}, 1 << 30);
  },

  // blocked keeps its event loop from running while its children exit.
  blocked() {
    const jobs = 20;
    const lost = [jobs / 2, jobs / 2];
    for (let i = 0; i < jobs; i++) {
      const want = i % 2;
      spawn(want ? 'false' : 'true', { stdio: 'ignore' }).on('exit', (code) => {
        lost[want] -= code === want;
      });
    }
    fs.writeSync(1, 'holding\n');
    fs.readFileSync(0);
    process.on('exit', () => fs.writeSync(1, `lost ${lost[0]} successes and ${lost[1]} failures\n`));
  },
};

modes[process.argv[2]]();
