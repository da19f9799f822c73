// Package kube runs a real Kubernetes cluster inside a private node.
//
// etcd, the API server, the scheduler and the controller manager run beside the
// tests. Each Kubernetes node is a [Machine]: one more set of namespaces, in
// which systemd runs containerd and a kubelet.
//
//	func TestMain(m *testing.M) { node.Main(m) }
//
//	func TestPod(t *testing.T) {
//		cluster := kube.Shared(t)
//		cluster.AddMachine(t, kube.MachineSpec{})
//		cluster.Apply(t, manifest)
//		cluster.AwaitPod(t, "default", "web", "Ready", kube.Pod.Ready)
//	}
//
// hack/k8s-tools.sh fetches the programs.
package kube

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/reapshim/reapshim/integration/node"
)

// Every address lies in the private node's network namespace or in one below it.
const (
	// apiIP is the address of the "kubernetes" service. The API server listens
	// on it, so pods need no kube-proxy.
	apiIP       = "10.96.0.1"
	serviceCIDR = "10.96.0.0/24"

	bridge        = "machines"
	bridgeIP      = "10.97.0.1"
	machineFormat = "10.97.0.%d"
	podsFormat    = "10.98.%d.0/24"

	home       = "/run/node/kube"
	serverCert = home + "/certs/apiserver.crt"
)

// Cluster is a control plane.
type Cluster struct {
	// Kubeconfig is the file with an administrator's credentials.
	Kubeconfig string

	token  string
	client *http.Client
}

var shared struct {
	sync.Mutex
	cluster *Cluster
	started bool
}

// Shared returns the private node's cluster, which starts with no machines.
func Shared(t node.T) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if !shared.started {
		shared.started = true
		shared.cluster = start(t)
	}
	if shared.cluster == nil {
		t.Fatalf("the cluster failed to start in an earlier test")
	}
	return shared.cluster
}

// Program finds one of the programs that hack/k8s-tools.sh fetches.
func Program(t node.T, name string) string {
	t.Helper()
	program, err := exec.LookPath(filepath.Join(node.Tools(), "k8s/bin", name))
	if err != nil {
		t.Fatalf("%s is missing: run `make k8s-tools`", name)
	}
	return program
}

func start(t node.T) *Cluster {
	t.Helper()
	c := &Cluster{Kubeconfig: home + "/kubeconfig", token: rand.Text()}
	// WriteFile comes first: it ends a test that is outside a private node.
	node.WriteFile(t, home+"/tokens.csv", c.token+",admin,admin,system:masters\n")
	node.WriteFile(t, c.Kubeconfig, KubeconfigFor(c.token))
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	node.Must(t, err)
	const keyFile = home + "/service-accounts.key"
	node.WriteFile(t, keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))

	ip(t, "address add "+apiIP+"/32 dev lo")
	ip(t, "link add "+bridge+" type bridge")
	ip(t, "address add "+bridgeIP+"/24 dev "+bridge)
	ip(t, "link set "+bridge+" up")

	const etcd = "http://127.0.0.1:2379"
	daemon(t, "etcd", "--data-dir="+home+"/etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls=http://127.0.0.1:2380")
	daemon(t, "kube-apiserver", "--etcd-servers="+etcd, "--cert-dir="+filepath.Dir(serverCert),
		"--bind-address="+apiIP, "--advertise-address="+apiIP, "--secure-port=443", "--service-cluster-ip-range="+serviceCIDR,
		"--token-auth-file="+home+"/tokens.csv", "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile,
		"--kubelet-preferred-address-types=InternalIP")
	c.awaitAPIServer(t)

	common := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	daemon(t, "kube-scheduler", common...)
	daemon(t, "kube-controller-manager", append(common, "--root-ca-file="+serverCert, "--service-account-private-key-file="+keyFile,
		"--flex-volume-plugin-dir="+home+"/plugins")...)
	c.awaitNamespace(t, "default")
	return c
}

// KubeconfigFor returns the text of a kubeconfig file that uses a token.
func KubeconfigFor(token string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": %q}}],
"users": [{"name": "test", "user": {"token": %q}}],
"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}`, apiIP, serverCert, token)
}

// daemon starts a program that runs until the private node ends.
func daemon(t node.T, name string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(home, name+".log"))
	node.Must(t, err)
	defer log.Close()
	cmd := exec.Command(Program(t, name), args...)
	cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"}
	cmd.Stdout, cmd.Stderr = log, log
	node.Must(t, cmd.Start())
	go func() { _ = cmd.Wait() }()
}

func ip(t node.T, args string) {
	t.Helper()
	Output(t, exec.Command(node.Program(t, "ip"), strings.Fields(args)...))
}

// Output runs a command that must succeed, and returns its standard output.
func Output(t node.T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(cmd.Args, " "), err, &stdout, &stderr)
	}
	return stdout.String()
}

func tailOf(file string, n int) string {
	data, _ := os.ReadFile(file)
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	var tail strings.Builder
	for _, line := range lines[max(0, len(lines)-n):] {
		fmt.Fprintf(&tail, "%.300s\n", line)
	}
	return tail.String()
}
