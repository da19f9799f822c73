use IPC::Open2;
use IPC::Open3;

my $child = "/programs/child";
for (1 .. 4) {
    my $pid = fork or exec $child;
    waitpid $pid, 0; # FIX

    $pid = open2(my $out, my $in, $child);
    waitpid $pid, 0; # FIX

    $pid = open3(my $input, my $output, undef, $child);
    kill "KILL", $pid;
    waitpid $pid, 0; # FIX
}
$| = 1;
print "done\n";
sleep 3600;
