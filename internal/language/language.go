// Package language holds what we know of each language's runtime: how it shows,
// what it makes of a lost exit status, and how to fix its leak. It knows nothing
// of Linux's interfaces, so the kubectl plugin can use it.
package language

import "slices"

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
	advice     string
}

const generalAdvice = "Wait for every child that the program starts, also on an error and after a kill."

var languages = []language{
	{
		code: Go, name: "Go",
		advice: "Call Cmd.Wait after every Cmd.Start, also on an error and after Process.Kill. If the result does not matter, use `go cmd.Wait()`.",
	},
	{
		code: Python, name: "Python",
		advice: "Call wait() on every subprocess.Popen, also after kill(), or use subprocess.run. After os.fork, call os.waitpid.",
	},
	{
		code: Node, name: "Node",
		advice: "Node waits for its own children, unless the Worker that started them ends first. Wait for each child's 'exit' event before worker.terminate() or process.exit() in a Worker.",
	},
	{
		code: Bun, name: "Bun",
		advice: "Bun waits for its own children, unless the Worker that started them ends first. Use `await child.exited` before the Worker ends.",
	},
	{
		code: Java, name: "Java",
		advice: "Java waits for the children of ProcessBuilder, but not for those of native code. Start them with ProcessBuilder, or call waitpid in that code.",
	},
	{
		code: Ruby, name: "Ruby",
		advice: "Call Process.wait or Process.detach on the pid from every spawn and fork, and close every IO.popen.",
	},
	{
		code: PHP, name: "PHP",
		advice: "Call proc_close after every proc_open, also after proc_terminate. After pcntl_fork, call pcntl_waitpid.",
	},
	{
		code: Perl, name: "Perl",
		advice: "Call waitpid on the pid from every fork, open2 and open3, also after kill.",
	},
	{
		code: Lua, name: "Lua",
		advice: "Call close() on the handle from every io.popen.",
	},
	{
		code: Rust, name: "Rust",
		advice: "Call Child::wait after every Command::spawn, also after Child::kill. Dropping a Child does not wait for it.",
	},
	{
		code: DotNet, name: ".NET",
		advice: ".NET waits for the children of Process.Start, but not for those of native code. Start them with Process.Start, or call waitpid in that code.",
	},
	{
		code: Shell, name: "shell",
		advice: "Start a long command with `&`, and then `wait` for it.",
	},
	{
		code: C, name: "C",
		advice: "Call waitpid after every fork and posix_spawn, also after kill, and pclose after every popen.",
	},
}

func find(code string) (language, bool) {
	i := slices.IndexFunc(languages, func(l language) bool { return l.code == code })
	if i < 0 {
		return language{}, false
	}
	return languages[i], true
}

// Codes lists every language's code.
func Codes() []string {
	codes := make([]string, len(languages))
	for i, l := range languages {
		codes[i] = l.code
	}
	return codes
}

// Name returns what people call a language, or "" for an unknown code.
func Name(code string) string {
	l, _ := find(code)
	return l.name
}

// Advice says in one or two sentences how to fix a program that leaves its own
// children unreaped. An unknown or empty code gets a general sentence.
func Advice(code string) string {
	if l, known := find(code); known {
		return l.advice
	}
	return generalAdvice
}
