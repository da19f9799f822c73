// Package clock waits in ways that a context can cut short.
package clock

import (
	"context"
	"time"
)

// Sleep reports whether the time passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Until calls done until it returns true, and reports whether that was before
// ctx ended. The pause between calls grows with the time waited, up to longest,
// so a short wait ends promptly and a long one costs little.
func Until(ctx context.Context, longest time.Duration, done func() bool) bool {
	const shortest = 200 * time.Microsecond
	for start := time.Now(); !done(); {
		if !Sleep(ctx, min(shortest+time.Since(start)/2, longest)) {
			return false
		}
	}
	return true
}
