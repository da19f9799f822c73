//go:build faults

package faults

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/reapshim/reapshim/integration/node"
)

// source is our part of the shim, but for the package guard itself.
type source struct {
	positions *token.FileSet
	files     map[string]*ast.File // by path from the top of the checkout
}

func readSource(t *testing.T) source {
	const ourFiles = `{{if and .Module .Module.Main (ne .Name "guard")}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	list := exec.Command("go", "list", "-deps", "-tags=no_grpc,faults", "-f", ourFiles, "./cmd/containerd-shim-reap-v2")
	list.Dir = node.Root()
	out, err := list.Output()
	node.Must(t, err)
	src := source{token.NewFileSet(), map[string]*ast.File{}}
	for line := range strings.Lines(string(out)) {
		path := strings.TrimSpace(line)
		name, err := filepath.Rel(node.Root(), path)
		node.Must(t, err)
		src.files[name], err = parser.ParseFile(src.positions, path, nil, parser.SkipObjectResolution)
		node.Must(t, err)
	}
	return src
}

// eachCall visits every call, with its file and the function that it is in.
func (src source) eachCall(visit func(file string, in *ast.FuncDecl, call *ast.CallExpr)) {
	for name, file := range src.files {
		for _, decl := range file.Decls {
			in, _ := decl.(*ast.FuncDecl)
			for n := range ast.Preorder(decl) {
				if call, ok := n.(*ast.CallExpr); ok {
					visit(name, in, call)
				}
			}
		}
	}
}

func isGuard(call *ast.CallExpr) bool {
	return slices.Contains([]string{"guard.Do", "guard.Go", "guard.Within", "guard.Failpoint"}, callee(call))
}

// callee leaves out type arguments.
func callee(call *ast.CallExpr) string {
	name, _, _ := strings.Cut(types.ExprString(call.Fun), "[")
	return name
}

// guardNames returns every name that is given to the package guard, directly or
// through functions that pass a parameter on.
func (src source) guardNames(t *testing.T) []string {
	names := map[string]bool{}
	passers := map[string]int{} // by folder and function, the position of the name
	for known := -1; known < len(passers); {
		known = len(passers)
		src.eachCall(func(file string, in *ast.FuncDecl, call *ast.CallExpr) {
			called := callee(call)
			position, passes := passers[filepath.Dir(file)+" "+called[strings.LastIndex(called, ".")+1:]]
			if isGuard(call) {
				position = 0
			} else if !passes {
				return
			}
			argument := types.ExprString(call.Args[position])
			if name, err := strconv.Unquote(argument); err == nil {
				names[name] = true
			} else if i := slices.Index(parameters(in), argument); i >= 0 {
				passers[filepath.Dir(file)+" "+in.Name.Name] = i
			} else {
				t.Fatalf("%s: the guard's name %s is neither a literal nor a parameter", src.positions.Position(call.Pos()), argument)
			}
		})
	}
	return slices.Sorted(maps.Keys(names))
}

func parameters(function *ast.FuncDecl) (names []string) {
	if function == nil {
		return nil
	}
	for _, field := range function.Type.Params.List {
		for _, name := range field.Names {
			names = append(names, name.Name)
		}
	}
	return names
}

// inHelper lists the files whose goroutines run in the helper process. A panic
// there is a helper that dies, which TestHelper covers.
var inHelper = []string{"runtime/collect/helper.go", "runtime/collect/tracee.go"}

// unguarded lists all that a goroutine may call outside a guard: the standard
// library and containerd, and nothing of ours.
var unguarded = map[string][]string{
	"shim/bootstrap.go":          {"writer.Write", "writer.Close"},
	"shim/subreaper.go":          {"reaper.Default.Unsubscribe", "l.mu.Lock", "l.mu.Unlock", "m.Wait", "fmt.Errorf"},
	"shim/internal/exits/hub.go": {"close"},
	"runtime/pid1/pipe.go":       {"polled.SetReadDeadline", "time.Now"},
	"runtime/collect/collect.go": {"h.input.Close", "h.output.SetReadDeadline", "time.Now", "time.Now().Add"},
}

// goroutines returns what a file runs in goroutines that the package guard did
// not start.
func goroutines(file *ast.File) (functions []ast.Expr) {
	for n := range ast.Preorder(file) {
		switch n := n.(type) {
		case *ast.GoStmt:
			functions = append(functions, n.Call.Fun)
		case *ast.CallExpr:
			name := callee(n)
			switch method := name[strings.LastIndex(name, ".")+1:]; {
			case isGuard(n):
			case method == "AfterFunc", method == "Go", method == "RegisterCallback":
				functions = append(functions, n.Args[len(n.Args)-1])
			case method == "SetFinalizer", method == "AddCleanup":
				functions = append(functions, n.Args[1])
			}
		}
	}
	return functions
}

func TestGoroutinesAreGuarded(t *testing.T) {
	src := readSource(t)
	for name, file := range src.files {
		if slices.Contains(inHelper, name) {
			continue
		}
		for _, function := range goroutines(file) {
			if _, ok := function.(*ast.FuncLit); !ok {
				t.Errorf("%s: %s runs in a goroutine with no guard", src.positions.Position(function.Pos()), types.ExprString(function))
				continue
			}
			ast.Inspect(function, func(n ast.Node) bool {
				call, ok := n.(*ast.CallExpr)
				if ok && !isGuard(call) && !slices.Contains(unguarded[name], callee(call)) {
					t.Errorf("%s: a panic in %s would end the shim; use guard.Go", src.positions.Position(call.Pos()), callee(call))
				}
				return !ok || !isGuard(call)
			})
		}
	}
}

func TestGuardsHaveCases(t *testing.T) {
	names := readSource(t).guardNames(t)
	for _, name := range names {
		if _, ok := provocations[name]; !ok {
			t.Errorf("the guard %q has no entry in provocations", name)
		}
	}
	for name := range provocations {
		if !slices.Contains(names, name) {
			t.Errorf("provocations has %q, and the shim has no such guard", name)
		}
	}
}
