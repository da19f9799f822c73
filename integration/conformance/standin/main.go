// Command standin plays, by the name it is run under, the programs in
// upstream's test images that busybox lacks.
package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
)

// nginxTitle is what nginx puts in its command line, and critest looks for.
const nginxTitle = "nginx: master process"

func main() {
	var err error
	switch name := filepath.Base(os.Args[0]); name {
	case "pause":
		pause()
	case "nnp":
		fmt.Println("Effective uid:", os.Geteuid())
	case "nginx":
		err = syscall.Exec("/usr/sbin/nginx", append([]string{nginxTitle}, os.Args[1:]...), os.Environ())
	case nginxTitle, "httpd":
		err = serve(name, os.Args[1])
	default:
		err = fmt.Errorf("no stand-in for %q", name)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// pause holds a pod's namespaces, and reaps there, until it is told to stop.
func pause() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGCHLD)
	for <-signals == syscall.SIGCHLD {
		for pid := 1; pid > 0; {
			pid, _ = syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
		}
	}
}

// serve answers every request on the port with an empty page.
func serve(name, port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	if name == nginxTitle {
		// nginx too serves on when it may not write this file.
		_ = os.WriteFile("/var/run/nginx.pid", []byte(strconv.Itoa(os.Getpid())+"\n"), 0o644)
	}
	fmt.Println(name, "listens on port", port)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for request := bufio.NewScanner(conn); request.Scan() && request.Text() != ""; {
			}
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
		}()
	}
}
