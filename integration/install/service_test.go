package install

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"text/template"
	"time"

	"github.com/reapshim/reapshim/integration/node"
	"github.com/reapshim/reapshim/internal/testwait"
)

const (
	plainConfig = "/etc/containerd/config.toml"
	daemonLog   = "/var/log/containerd.log"
	// localBin stands for the system's own part of PATH, which has no runc.
	localBin = "/usr/local/bin"
)

// A release describes what the node's unit runs.
type release struct {
	Unit       string // containerd, k3s, k3s-agent, rke2-server or rke2-agent
	Containerd string // one of node.Versions
	KillMode   string // "process" if empty

	// The rest is for k3s and rke2.
	DataDir        string
	DropIns        bool // the base templates import a directory
	DefaultRuntime string
	SystemdCgroup  bool
	Upgrades       int // how often the release has been replaced by a later one
}

func (r release) embedded() bool { return r.DataDir != "" }

// Dir holds the templates and the config rendered from them.
func (r release) Dir() string { return r.DataDir + "/agent/etc/containerd" }

// NodeConfig gives templates that directory under the name that k3s has for it.
func (r release) NodeConfig() (config struct{ Containerd struct{ Template string } }) {
	config.Containerd.Template = r.Dir()
	return config
}

// Pause is for the base templates.
func (release) Pause() string { return node.PauseImage }

func (r release) state() string {
	if r.embedded() {
		return "/run/k3s/containerd"
	}
	return "/run/containerd"
}

func (r release) tools() string { return filepath.Join(node.Tools(), "containerd", r.Containerd) }

func (r release) binDir() string {
	return fmt.Sprintf("%s/data/v%s.%d/bin", r.DataDir, r.Containerd, r.Upgrades)
}

// stage unpacks the release's runc and stock shim, and points the stable link at
// them. Then it removes the earlier releases that no container's shim was started
// from, as rke2 does. k3s leaves that to its operators.
func (r release) stage() error {
	if _, err := os.Stat(r.binDir()); err != nil {
		runc, err := exec.LookPath("runc")
		// The shim is a copy, because it runs by the path that a link leads to.
		if err := errors.Join(err, os.MkdirAll(r.binDir(), 0o755), os.Symlink(runc, r.binDir()+"/runc"),
			exec.Command("cp", r.tools()+"/containerd-shim-runc-v2", r.binDir()).Run()); err != nil {
			return err
		}
	}
	link := r.DataDir + "/bin"
	target := r.binDir()
	if strings.HasPrefix(r.Unit, "k3s") {
		link = r.DataDir + "/data/current"
		target = filepath.Dir(target)
	}
	err := errors.Join(os.RemoveAll(link), os.Symlink(target, link))

	inUse := map[string]bool{r.binDir(): true}
	records, _ := filepath.Glob(r.state() + "/io.containerd.runtime.v2.task/k8s.io/*/shim-binary-path")
	for _, record := range records {
		shim, _ := os.ReadFile(record)
		inUse[filepath.Dir(string(shim))] = true
	}
	releases, _ := filepath.Glob(r.DataDir + "/data/v[0-9]*")
	for _, dir := range releases {
		if !inUse[dir+"/bin"] {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

// render does what k3s does at each start: the newest template that the release
// knows, or else its base, becomes config.toml.
func (r release) render() error {
	generations := [][2]string{{"config-v3.toml.tmpl", "base-v3"}, {"config.toml.tmpl", "base-v2"}}
	if strings.HasPrefix(r.Containerd, "1.") {
		generations = generations[1:]
	}
	user := `{{ template "base" . }}`
	base := generations[0][1]
	for _, g := range generations {
		if text, err := os.ReadFile(filepath.Join(r.Dir(), g[0])); err == nil {
			user = string(text)
			base = g[1]
			break
		}
	}
	baseText, err := os.ReadFile("testdata/" + base + ".toml.tmpl")
	if err != nil {
		return err
	}
	t, err := template.New("user").Parse(user)
	if err != nil {
		return err
	}
	template.Must(t.New("base").Parse(string(baseText)))
	var out strings.Builder
	if err := t.Execute(&out, r); err != nil {
		return err
	}
	config := out.String()
	if !strings.HasPrefix(r.Containerd, "1.") {
		// Later releases drop blank lines, and put one before each table.
		config = strings.ReplaceAll(blankLines.ReplaceAllString(config, ""), "\n[", "\n\n[")
	}
	return errors.Join(os.MkdirAll(r.Dir(), 0o755), os.WriteFile(r.Dir()+"/config.toml", []byte(config), 0o644))
}

var blankLines = regexp.MustCompile(`(?m)^\s*\n`)

// A service stands in for systemd and for k3s. The containerd is real.
type service struct {
	mu sync.Mutex
	release
	restarts int
	// onRestart, if set, runs between the stop and the start of a restart. It
	// may return arguments to add to containerd's, or fail the start.
	onRestart func(caller int) ([]string, error)

	process *os.Process
	exited  chan struct{}
}

func (s *service) answer(r request) reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := strings.TrimSuffix(r.Args[len(r.Args)-1], ".service") == s.Unit
	switch command := strings.Join(r.Args[:len(r.Args)-1], " "); {
	case command == "show --property=ActiveState" && known:
		return reply{Out: "ActiveState=active\n"}
	case command == "show --property=ActiveState":
		return reply{Out: "ActiveState=inactive\n"}
	case command == "show --property=LoadState" && known:
		return reply{Out: "LoadState=loaded\n"}
	case command == "show --property=LoadState":
		return reply{Out: "LoadState=not-found\n"}
	case command == "show --property=KillMode" && known:
		return reply{Out: "KillMode=" + s.KillMode + "\n"}
	case command == "reset-failed" && known:
		return reply{}
	case command == "restart" && known:
		s.restarts++
		if err := s.restart(r.Caller); err != nil {
			return reply{Err: "Job for " + s.Unit + " failed: " + err.Error()}
		}
		return reply{}
	}
	return reply{Err: fmt.Sprintf("the stand-in systemctl does not expect %q", r.Args)}
}

func (s *service) restart(caller int) (err error) {
	s.stop(syscall.SIGTERM)
	var extra []string
	if s.onRestart != nil {
		if extra, err = s.onRestart(caller); err != nil {
			return err
		}
	}
	return s.start(extra...)
}

func (s *service) stop(signal syscall.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal)
		<-s.exited
	}
}

// start returns when the socket listens, as a unit of Type=notify does.
func (s *service) start(extra ...string) error {
	address := s.state() + "/containerd.sock"
	args := []string{"--address", address, "--state", s.state()}
	path := s.tools() + ":" + os.Getenv("PATH")
	if s.embedded() {
		path = s.binDir()
		if err := errors.Join(s.stage(), s.render()); err != nil {
			return err
		}
		args = append(args, "--root", s.DataDir+"/agent/containerd")
		// Newer releases show no config on the command line. A link in the
		// default place has the same effect.
		_ = os.Remove(plainConfig)
		if strings.HasPrefix(s.Containerd, "1.") {
			args = append(args, "-c", s.Dir()+"/config.toml")
		} else if err := os.Symlink(s.Dir()+"/config.toml", plainConfig); err != nil {
			return err
		}
	}
	log, err := os.OpenFile(daemonLog, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.tools()+"/containerd", append(args, extra...)...)
	cmd.Env = append(cmd.Environ(), "PATH="+path+":"+localBin)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process = cmd.Process
	s.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return awaitSocket(address, exited)
}

func awaitSocket(address string, exited <-chan struct{}) error {
	result := errors.New("containerd does not listen")
	testwait.Until(2*time.Minute, func() bool {
		if conn, err := net.Dial("unix", address); err == nil {
			result = conn.Close()
			return true
		}
		select {
		case <-exited:
			result = errors.New("containerd exited")
			return true
		default:
			return false
		}
	})
	return result
}
