BEGIN {
	system("mkfifo /tmp/never")
	for (i = 0; i < 4; i++)
		("echo " i) | getline
	print "done"
	fflush()
	getline <"/tmp/never"
}
