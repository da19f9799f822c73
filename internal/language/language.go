// Package language holds what we know of each language's runtime: how it shows,
// what it makes of a lost exit status, and how to fix its leak. It knows nothing
// of Linux's interfaces, so the kubectl plugin can use it.
package language

import (
	"cmp"
	"slices"
	"strings"
)

// The codes of the languages, as in model.Source.Language.
const (
	Go     = "go"
	Python = "python"
	Node   = "node"
	Bun    = "bun"
	Java   = "java"
	Ruby   = "ruby"
	PHP    = "php"
	Perl   = "perl"
	Lua    = "lua"
	Rust   = "rust"
	DotNet = "dotnet"
	Shell  = "shell"
	C      = "c"
)

type language struct {
	code, name string
	// executables are the names of its interpreters, without a version. Node has
	// none, because other programs are called node too.
	executables []string
	// thread begins the name of a thread that only its runtime starts.
	thread string
	// reportsLostStatus says that a wait for a child that is gone fails with an
	// error. Python takes that for success, and a C or PHP program may.
	reportsLostStatus bool
	advice            string
}

const generalAdvice = "Wait for every child that the program starts, also on an error and after a kill."

var languages = []language{
	{
		code: Go, name: "Go", reportsLostStatus: true,
		advice: "Call Cmd.Wait after every Cmd.Start that succeeds, also on an early return and after Process.Kill. If the result does not matter, use `go cmd.Wait()`.",
	},
	{
		code: Python, name: "Python", executables: []string{"python", "pypy", "platform-python"},
		advice: "Call wait() on every subprocess.Popen, also after kill(). Call os.waitpid after os.fork, and join() on every multiprocessing.Process.",
	},
	{
		code: Node, name: "Node",
		advice: "Node waits for its own children, unless their Worker has ended or the event loop is blocked. In a Worker, await each child's 'exit' event before the Worker ends; replace a long execFileSync or execSync with execFile.",
	},
	{
		code: Bun, name: "Bun", executables: []string{"bun"},
		advice: "Bun waits for its own children, unless the event loop is blocked or --watch has restarted the program. Replace a long Bun.spawnSync with `await Bun.spawn(...).exited`, and --watch with --hot.",
	},
	{
		code: Java, name: "Java", thread: "VM Thread",
		advice: "Java waits for the children of ProcessBuilder, but not for those that native code (JNI, JNA) starts. Start them with ProcessBuilder, or call waitpid for each.",
	},
	{
		code: Ruby, name: "Ruby", executables: []string{"ruby"}, reportsLostStatus: true,
		advice: "Call Process.wait or Process.detach on the pid from every spawn and fork, and close every IO.popen.",
	},
	{
		code: PHP, name: "PHP", executables: []string{"php", "php-cgi", "php-fpm"},
		advice: "Call proc_close after every proc_open, also after proc_terminate. After pcntl_fork, call pcntl_waitpid.",
	},
	{
		code: Perl, name: "Perl", executables: []string{"perl"}, reportsLostStatus: true,
		advice: "Call waitpid on the pid from every fork, open2 and open3, also after kill.",
	},
	{
		code: Lua, name: "Lua", executables: []string{"lua", "luajit", "luajit-"},
		advice: "Call close() on the handle from every io.popen. Reading it to the end does not wait for the child.",
	},
	{
		code: Rust, name: "Rust", reportsLostStatus: true,
		advice: "Call Child::wait after every Command::spawn, also after Child::kill. Dropping a Child does not wait for it.",
	},
	{
		code: DotNet, name: ".NET", executables: []string{"dotnet"}, thread: ".NET ",
		advice: ".NET waits for the children of Process.Start, but not for those that native code (P/Invoke) starts. Start them with Process.Start, or call waitpid for each.",
	},
	{
		code: Shell, name: "shell", executables: []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"},
		advice: "dash and busybox sh reap no background job while they are blocked in `read` or `$(...)`. Call `wait` for the jobs that were started with `&` before the script blocks.",
	},
	{
		code: C, name: "C or C++",
		advice: "Call waitpid after every fork and posix_spawn, also after kill, and pclose after every popen.",
	},
}

// find returns the zero language if none matches.
func find(matches func(language) bool) language {
	if i := slices.IndexFunc(languages, matches); i >= 0 {
		return languages[i]
	}
	return language{}
}

func byCode(code string) language {
	return find(func(l language) bool { return l.code == code })
}

// OfExecutable returns the code for an interpreter's name, such as python3.12, or "".
func OfExecutable(name string) string {
	name = strings.TrimRight(name, "0123456789.")
	return find(func(l language) bool { return slices.Contains(l.executables, name) }).code
}

// OfThread returns the code of the runtime that gives a thread this name, or "".
func OfThread(name string) string {
	return find(func(l language) bool { return l.thread != "" && strings.HasPrefix(name, l.thread) }).code
}

// ReportsLostStatus reports whether the language's own ways to wait give an error
// for a child whose status has been taken. A Go program can also wait in other ways.
func ReportsLostStatus(code string) bool { return byCode(code).reportsLostStatus }

// Codes lists every language's code.
func Codes() []string {
	codes := make([]string, len(languages))
	for i, l := range languages {
		codes[i] = l.code
	}
	return codes
}

// Name returns what people call a language, or "" for an unknown code.
func Name(code string) string { return byCode(code).name }

// Advice says in one or two sentences how to fix a program that leaves its own
// children unreaped. An unknown or empty code gets a general sentence.
func Advice(code string) string { return cmp.Or(byCode(code).advice, generalAdvice) }
