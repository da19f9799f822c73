package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A module holds the packages that another module can import, by their paths.
type module map[string]*types.Package

// load compiles the module in dir, and reads what the compiler exports.
func load(dir string) (module, error) {
	list := exec.Command("go", "list", "-buildvcs=false", "-export", "-deps", "-json=ImportPath,Name,Export,DepOnly,GoFiles", "./...")
	list.Dir, list.Stderr = dir, os.Stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("compiling the module in %s: %w", dir, err)
	}
	exports := map[string]string{}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[path])
	})
	m := module{}
	for packages := json.NewDecoder(bytes.NewReader(out)); packages.More(); {
		var p struct {
			ImportPath, Name, Export string
			DepOnly                  bool
			GoFiles                  []string
		}
		if err := packages.Decode(&p); err != nil {
			return nil, fmt.Errorf("reading the list of packages in %s: %w", dir, err)
		}
		exports[p.ImportPath] = p.Export
		if p.DepOnly || p.Name == "main" || len(p.GoFiles) == 0 || strings.Contains(p.ImportPath+"/", "/internal/") {
			continue
		}
		if m[p.ImportPath], err = compiled.Import(p.ImportPath); err != nil {
			return nil, fmt.Errorf("reading the API of %s: %w", p.ImportPath, err)
		}
	}
	return m, nil
}
