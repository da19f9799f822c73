# The child keeps a name that its parent no longer has.
use POSIX ();
$| = 1;
print "ready\n";
$0 = "starting";
my $pid = fork // die "fork: $!";
unless ($pid) { POSIX::setsid(); POSIX::_exit(0) }
$0 = "serving";
sleep 15;
waitpid $pid, 0;
print "result: status $?\n";
<STDIN>;
