//go:build vm

package selinux

import (
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// A denial is one refused permission, as "SOURCE TARGET:CLASS PERMISSION".
type denial string

// type=AVC msg=audit(1.2:3): avc:  denied  { read open } for  pid=4 comm="cat"
// scontext=system_u:system_r:container_t:s0:c1,c2 tcontext=system_u:object_r:shadow_t:s0 tclass=file
var avc = regexp.MustCompile(`denied +\{ (.*?) \}.* scontext=\w+:\w+:(\w+)\S* tcontext=\w+:\w+:(\w+)\S* tclass=(\w+)`)

// auditLog reads the kernel's audit log piece by piece.
type auditLog struct{ seen int }

// next returns the denials since the last call, each with one of its records.
func (a *auditLog) next(t *testing.T) map[denial]string {
	t.Helper()
	// Records keep their order, so all earlier ones are there once ours is.
	mark := rand.Text()
	run(t, "auditctl", "-m", mark)
	var records string
	node.Eventually(t, "the audit log", func() (found bool) {
		data, err := os.ReadFile("/var/log/audit/audit.log")
		node.Must(t, err)
		records, _, found = strings.Cut(string(data[a.seen:]), mark)
		return found
	})
	a.seen += len(records)

	denials := map[denial]string{}
	for record := range strings.Lines(records) {
		if m := avc.FindStringSubmatch(record); m != nil {
			for _, permission := range strings.Fields(m[1]) {
				denials[denial(m[2]+" "+m[3]+":"+m[4]+" "+permission)] = record
			}
		} else if strings.Contains(record, " denied ") || strings.Contains(record, "SELINUX_ERR") {
			t.Errorf("the audit log has %s", record)
		}
	}
	return denials
}

// want requires these denials since the last call, and no others.
func (a *auditLog) want(t *testing.T, expected ...denial) {
	t.Helper()
	denials := a.next(t)
	for _, d := range expected {
		if denials[d] == "" {
			t.Errorf("the audit log lacks the denial %q", d)
		}
		delete(denials, d)
	}
	for d, record := range denials {
		t.Errorf("denied %s: %s", d, record)
	}
}
