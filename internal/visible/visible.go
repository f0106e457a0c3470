// Package visible makes others' text safe to show a person, on a terminal or in a page.
package visible

import (
	"strconv"
	"strings"
	"unicode"
)

// Text escapes all that could move the cursor, reorder text or start a new line.
func Text(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
