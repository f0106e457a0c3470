package score

import (
	_ "embed"
	"html/template"
	"io"

	"github.com/caisson-sandbox/caisson/internal/visible"
)

//go:embed report.html
var page string

// WriteHTML writes one page that loads nothing and runs nothing.
func (r Report) WriteHTML(to io.Writer) error {
	parsed, err := template.New("report").Funcs(template.FuncMap{"shown": visible.Text}).Parse(page)
	if err != nil {
		return err
	}
	return parsed.Execute(to, r)
}
