// Package text makes strings that come from a container safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const ellipsis = "..."

// Clean returns s as printable UTF-8 of at most maxBytes bytes. Control
// characters, invisible formatting and invalid bytes become Go escapes, and a
// text that was cut ends in "...". Cleaning a clean text changes nothing.
func Clean(s string, maxBytes int) string {
	var out strings.Builder
	cut := 0 // the longest prefix of whole characters that leaves room for the ellipsis
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		piece := s[:size]
		s = s[size:]
		if !strconv.IsPrint(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(piece)
			piece = quoted[1 : len(quoted)-1]
		}
		if out.Len()+len(piece) > maxBytes {
			return out.String()[:cut] + ellipsis[:max(0, min(len(ellipsis), maxBytes))]
		}
		out.WriteString(piece)
		if out.Len()+len(ellipsis) <= maxBytes {
			cut = out.Len()
		}
	}
	return out.String()
}
