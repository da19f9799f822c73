CHILD = "/programs/child"
pipes = []
4.times do
  pid = spawn(CHILD)
  Process.detach(pid) # FIX

  pid = fork { exec(CHILD) }
  Process.wait(pid) # FIX

  pipes << IO.popen([CHILD])
  pipes.last.close # FIX
end
puts "done"
$stdout.flush
sleep 3600
