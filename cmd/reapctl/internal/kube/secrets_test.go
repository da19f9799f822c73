package kube

import (
	"context"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/reapshim/reapshim/cmd/reapctl/internal/record"
	"github.com/reapshim/reapshim/internal/model"
)

func TestACommandKeepsItsProgramAndScript(t *testing.T) {
	for command, want := range map[string]string{
		"":                                    "",
		"/server --password hunter2":          "/server",
		"mysql -phunter2 /hunter2.py":         "mysql",
		"nginx: master process hunter2":       "nginx",
		"postgres://me:hunter2@db worker":     "",
		"python3.11 -u app.py hunter2.py":     "python3.11 app.py",
		"python -m celery -b hunter2":         "python -m celery",
		"python -c hunter2.py":                "python",
		"python -mworker --token /hunter2.py": "python",
		"python -umworker -m hunter2":         "python",
		"bash -s /hunter2.sh":                 "bash",
		"java -Xmx1g -Dkey=a /hunter2":        "java",
		"java -Xmx1g -jar a.jar":              "java -jar a.jar",
		"python - /hunter2":                   "python",
		"python manage /hunter2":              "python",
		"/bin/sh /entrypoint hunter2":         "/bin/sh /entrypoint",
		"bash -euc /hunter2":                  "bash",
		"java -Dkey=hunter2 -jar a.jar token": "java -jar a.jar",
		"java -cp a:b Main hunter2.jar":       "java",
		"node --inspect server.js hunter2":    "node server.js",
		"php -d password=hunter2 worker.php":  "php",
	} {
		if got := strings.Join(programAndScript(command), " "); got != want {
			t.Errorf("%q gives %q, want %q", command, got, want)
		}
	}
}

func FuzzNoArgumentOfAScriptIsShown(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{"-m", "-jar", "-u", "--", "/a", "b.py", "c=d", "python", "\x1b"}
	for range 200 {
		var arguments string
		for range random.IntN(5) {
			arguments += " " + words[random.IntN(len(words))]
		}
		f.Add(arguments)
	}
	f.Fuzz(func(t *testing.T, arguments string) {
		for _, command := range []string{"/server", "python app.py", "java -jar app.jar"} {
			if got := strings.Join(programAndScript(command+" "+arguments), " "); got != command {
				t.Errorf("%q with %q gives %q", command, arguments, got)
			}
		}
	})
}

type nodeWithSecrets struct{ record.Target }

func (n nodeWithSecrets) Status(context.Context, time.Duration) (record.Status, error) {
	return record.NewDocument[record.Target, record.HostProcess]([]record.Target{n.Target}, nil), nil
}

func (n nodeWithSecrets) Explain(context.Context, time.Duration, []string) ([]record.Explanation, error) {
	return []record.Explanation{{Target: n.Target}}, nil
}

func TestTheReadPortSendsNoArguments(t *testing.T) {
	handler := ReadPortHandler(nodeWithSecrets{record.Target{
		Census:   &model.Census{Zombies: 1},
		Programs: map[int]record.Program{7: {Command: "python app.py --token hunter2"}},
		Probes:   []record.Probe{{Kind: "healthcheck", Command: []string{"redis-cli", "-a", "hunter2"}}},
	}})
	for _, url := range []string{statusPath, explainPath + "?target=shop/web"} {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), "GET", url, nil))
		if body := answer.Body.String(); strings.Contains(body, "hunter2") || !strings.Contains(body, "python app.py") || !strings.Contains(body, "redis-cli") {
			t.Errorf("%s answers %s", url, body)
		}
	}
}
