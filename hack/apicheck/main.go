// Apicheck fails if a program that compiled against a release would not compile
// against today's code, or if there is an importable package that the newest
// release lacks.
//
// Usage: apicheck TODAY RELEASE...
//
// Each argument is the folder of a module, and the last is the newest release.
//
// golang.org/x/exp/apidiff does not serve here, because it reports a type as
// changed when the type moves to another package and leaves an alias behind.
package main

import (
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: apicheck TODAY RELEASE...")
	}
	today, err := load(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	failed, releases := false, os.Args[2:]
	for i, dir := range releases {
		release, err := load(dir)
		if err != nil {
			log.Fatal(err)
		}
		problems := broken(release, today)
		if i == len(releases)-1 {
			problems = append(problems, added(release, today)...)
		}
		for _, problem := range problems {
			fmt.Printf("since %s: %s\n", filepath.Base(dir), problem)
			failed = true
		}
	}
	if failed {
		log.Fatal("Keep an alias or a wrapper for what has moved, and put new packages under internal/.")
	}
}

// broken lists what the release offered and today's code does not.
func broken(release, today module) (problems []string) {
	was, is := release.features(today), today.features(today)
	for _, name := range slices.Sorted(maps.Keys(was)) {
		switch now, ok := is[name]; {
		case !ok:
			problems = append(problems, name+" is gone")
		case now != was[name]:
			problems = append(problems, fmt.Sprintf("%s changed from %s to %s", name, was[name], now))
		}
	}
	return problems
}

// added lists the packages that have become importable.
func added(release, today module) (problems []string) {
	for _, path := range slices.Sorted(maps.Keys(today)) {
		if release[path] == nil {
			problems = append(problems, path+" is a new importable package")
		}
	}
	return problems
}
