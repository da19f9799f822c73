# The thread that forks has ended by the time of the wait.
$stdout.sync = true
puts "ready"
pid = Thread.new { fork { Process.setsid; exit!(0) } }.value
sleep 15
puts "result: status #{Process.wait2(pid).last.exitstatus}"
$stdin.read
