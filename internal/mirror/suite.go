package mirror

import (
	"strings"

	"github.com/caisson-sandbox/caisson/internal/template"
)

// FilesFor returns the settings for an image of one release of Debian. Any other image gets none,
// since Debian's packages would break it.
func (set Set) FilesFor(suite string) map[string]string {
	if suite == "" {
		return nil
	}
	files := map[string]string{}
	for name, text := range set.Files {
		files[name] = strings.ReplaceAll(text, " "+template.DebianSuite, " "+suite)
	}
	return files
}
