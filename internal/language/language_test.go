package language

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// integration/advice tests the advice itself, on real runtimes.

func TestTheManualGivesTheSameAdvice(t *testing.T) {
	page, err := os.ReadFile("../../docs/fixes.md")
	if err != nil {
		t.Fatal(err)
	}
	table := "|---|---|---|\n"
	for _, code := range Codes() {
		table += fmt.Sprintf("| %s | %s | %s |\n", Name(code), code, Advice(code))
	}
	// The page may set more words as code than a terminal does.
	plain := strings.NewReplacer("`", "").Replace
	for _, want := range []string{table + "\n", Advice(""), Advice("cobol")} {
		if !strings.Contains(plain(string(page)), plain(want)) {
			t.Errorf("docs/fixes.md lacks:\n%s", want)
		}
	}
}

func TestInterpretersAreKnownByName(t *testing.T) {
	for name, want := range map[string]string{
		"python3.12": Python, "pypy3": Python, "platform-python3.6": Python, "ruby3.1": Ruby, "perl5.36.0": Perl,
		"php-fpm8.2": PHP, "php83": PHP, "lua5.4": Lua, "luajit-2.1.1720049189": Lua, "ksh93": Shell, "dotnet": DotNet,
		"": "", "3": "", "python-exporter": "", "sshd": "", "node": "", "java": "", "busybox": "",
	} {
		if got := OfExecutable(name); got != want {
			t.Errorf("%q: got %q, want %q", name, got, want)
		}
	}
}

// Adding a language here lets the collector take its failed children.
func TestOnlyFourLanguagesReportALostStatus(t *testing.T) {
	for _, code := range append(Codes(), "") {
		if want := code == Go || code == Rust || code == Ruby || code == Perl; ReportsLostStatus(code) != want {
			t.Errorf("%q: want %v", code, want)
		}
	}
}
