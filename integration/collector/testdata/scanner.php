<?php
// Forks a child for each address, as network scanners do, and never waits.
for ($address = 0; $address < 300; $address++) {
    $pid = pcntl_fork();
    if ($pid < 0) {
        exit("failed: fork: Resource temporarily unavailable\n");
    }
    if ($pid == 0) {
        pcntl_exec("/bin/true");
    }
    usleep(60000);
}
echo "done\n";
fgets(STDIN);
