// Package dist tests what `make dist` and `make install` produce, on machines of
// package kube. `make test-dist` runs it.
package dist
