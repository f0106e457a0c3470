package finding

import (
	"strings"

	"github.com/caisson-sandbox/caisson/internal/guard"
)

const (
	maxExcerpt = 160
	// maskedLength takes in any credential that starts within an excerpt.
	maskedLength = 4096
)

// Quote gives each finding that has a line that line of text as its excerpt, with credentials masked.
func Quote(findings []Finding, text string) {
	if len(findings) == 0 {
		return
	}
	wanted := map[int][]*Finding{}
	for i, f := range findings {
		wanted[f.Line] = append(wanted[f.Line], &findings[i])
	}
	masker, number := guard.New(guard.Actions{guard.Credential: guard.Mask}, nil), 0
	for line := range strings.Lines(text) {
		if number++; wanted[number] == nil {
			continue
		}
		line = strings.TrimSpace(line)
		masked, _ := masker.Text([]byte(line[:min(len(line), maskedLength)]))
		excerpt := []rune(string(masked))
		if len(excerpt) > maxExcerpt {
			excerpt = append(excerpt[:maxExcerpt], '…')
		}
		for _, f := range wanted[number] {
			f.Excerpt = string(excerpt)
		}
	}
}
