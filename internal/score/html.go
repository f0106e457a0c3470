package score

import (
	_ "embed"
	"html/template"
	"io"
	"strconv"
	"strings"
	"unicode"
)

//go:embed report.html
var page string

// WriteHTML writes one page that loads nothing and runs nothing.
func (r Report) WriteHTML(to io.Writer) error {
	parsed, err := template.New("report").Funcs(template.FuncMap{"shown": shown}).Parse(page)
	if err != nil {
		return err
	}
	return parsed.Execute(to, r)
}

// shown spells out the characters that would hide or reorder the text around them.
func shown(text string) string {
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
