<?php
const CHILD = "/programs/child";
for ($i = 0; $i < 4; $i++) {
    $process = proc_open([CHILD], [], $pipes);
    proc_close($process); // FIX
    unset($process);

    $killed[] = proc_open([CHILD], [], $pipes);
    proc_terminate(end($killed), 9);
    proc_close(end($killed)); // FIX

    $pid = pcntl_fork();
    if ($pid == 0) {
        pcntl_exec(CHILD);
    }
    pcntl_waitpid($pid, $status); // FIX
}
echo "done\n";
sleep(3600);
