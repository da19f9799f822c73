// Package install runs reapctl's installer on the private node, against real
// containerd. systemd, k3s and rke2 are stand-ins: see service_test.go.
//
// The installer has fixed paths, so these tests run one at a time.
package install

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

const (
	standInDir    = "/run/stand-in"
	systemdSocket = standInDir + "/systemd.sock"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "systemctl" {
		os.Exit(systemctl())
	}
	node.Main(m)
}

type request struct {
	Args   []string
	Caller int
}

type reply struct{ Out, Err string }

// systemctl hands its arguments to the test that is running.
func systemctl() int {
	var r reply
	conn, err := net.Dial("unix", systemdSocket)
	if err == nil {
		err = json.NewEncoder(conn).Encode(request{os.Args[1:], os.Getppid()})
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&r)
	}
	if err != nil {
		r.Err = err.Error()
	}
	fmt.Print(r.Out)
	if r.Err != "" {
		fmt.Fprintln(os.Stderr, r.Err)
		return 1
	}
	return 0
}

// serveSystemctl puts a systemctl into standInDir, and answers it until t ends.
func serveSystemctl(t *testing.T, answer func(request) reply) {
	self, err := os.Executable()
	node.Must(t, err)
	node.Must(t, os.MkdirAll(standInDir, 0o755))
	node.Must(t, os.Symlink(self, standInDir+"/systemctl"))
	listener, err := net.Listen("unix", systemdSocket)
	node.Must(t, err)
	t.Cleanup(func() {
		listener.Close()
		node.Must(t, os.RemoveAll(standInDir))
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				var r request
				if json.NewDecoder(conn).Decode(&r) == nil {
					_ = json.NewEncoder(conn).Encode(answer(r))
				}
			}()
		}
	}()
}
