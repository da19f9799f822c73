// Package advice runs a leaking program of each language in a container, reads
// what `reapctl explain` advises, and runs the program again, changed in that way.
// `make test-advice` runs it.
//
// In testdata, a line that ends in FIX is only in the changed program, and one
// that ends in LEAK only in the leaking one. Each program prints "done" once it has
// started its children, and then idles.
package advice
