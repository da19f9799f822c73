package record

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestSafeCommand(t *testing.T) {
	for want, command := range map[string][]string{
		"timeout 1 true":                   {"timeout", "1", "true"},
		"redis-cli ...":                    {"redis-cli", "-a", "secret", "ping"},
		"timeout -s KILL 5 /bin/mysql ...": {"timeout", "-s", "KILL", "5", "/bin/mysql", "-psecret"},
		"sh -ec exec timeout 3s wget ...":  {"sh", "-ec", "exec timeout 3s wget http://me:secret@host"},
		"bash -c ...":                      {"bash", "-c", "PGPASSWORD=secret psql"},
		"env ...":                          {"env", "TOKEN=secret", "check"},
		"sh -c echo ...":                   {"sh", "-c", "echo secret | login"},
		"sh -c /health/ping.sh ...":        {"sh", "-c", "/health/ping.sh", "secret"},
		"check ...":                        {"check", "123456"},
		"sh -c timeout ...":                {"sh", "-c", "timeout", "secret"},
		"...":                              {"redis-cli -a secret"},
		"":                                 nil,
	} {
		if got := strings.Join(Probe{Command: command}.SafeCommand(), " "); got != want {
			t.Errorf("%q is shown as %q, want %q", command, got, want)
		}
	}
}

// hidesArguments requires that nothing after a program that is no wrapper is shown.
func hidesArguments(t *testing.T, before, argument string) {
	command := append(strings.Split(before, ","), "redis-cli", argument, "SECRET")
	safe := Probe{Command: command}.SafeCommand()
	if !strings.Contains(before, "SECRET") && strings.Contains(strings.Join(safe, " "), "SECRET") {
		t.Fatalf("%q is shown as %q", command, safe)
	}
	if again := (Probe{Command: safe}).SafeCommand(); !slices.Equal(again, safe) {
		t.Fatalf("%q is shown as %q, and that as %q", command, safe, again)
	}
}

func TestNoArgumentOfAProgramIsShown(t *testing.T) {
	words := []string{"sh", "-c", "timeout", "5", "env", "exec", "-s", "timeout 1", "", "sh -c"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		before := make([]string, 1+random.IntN(5))
		for i := range before {
			before[i] = words[random.IntN(len(words))]
		}
		hidesArguments(t, strings.Join(before, ","), words[random.IntN(len(words))])
	}
}

func FuzzSafeCommand(f *testing.F) {
	f.Add("sh,-c", "-a")
	f.Add("timeout,1", "sh")
	f.Fuzz(hidesArguments)
}
