//go:build ruleguard

// Package lint holds the rules that golangci-lint runs through gocritic.
package lint

import "github.com/quasilyte/go-ruleguard/dsl"

// unguardedGoroutine finds a goroutine in which a panic would end the shim.
func unguardedGoroutine(m dsl.Matcher) {
	m.Match(`go $f($*_)`, `$_.AfterFunc($_, $f)`, `$_.Go($f)`, `$_.RegisterCallback($f)`,
		`runtime.SetFinalizer($_, $f)`, `runtime.AddCleanup($_, $f, $_)`).
		Where(!m["f"].Text.Matches(`guard\.Do\(`)).
		Report(`a panic in this goroutine would end the shim; use guard.Go or guard.Do`)
}
