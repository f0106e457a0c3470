// Package console serves the web console's files. The page is a client of the API like any other,
// so this door has no route that acts.
//
// A session's token is kept in the origin's storage and sent in a header, never as a cookie. Cookies
// ignore ports and reach sibling hosts, where sandboxes' own pages are; storage does neither.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// web also has xterm.js, if scripts/fetch-xterm.sh has run.
//
//go:embed web
var web embed.FS

const (
	// pagePolicy leaves no way from a string to markup or to a script.
	pagePolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; frame-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
	// terminalPolicy gives the emulator, which parses a guest's bytes and needs inline styles, no origin and no network.
	terminalPolicy = "sandbox allow-scripts; default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
	terminalPage = "terminal/frame.html"
)

// types are not the host's, whose table may say anything.
var types = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8",
	".svg": "image/svg+xml", ".LICENSE": "text/plain; charset=utf-8",
}

// Register adds the routes to a mux.
func Register(mux *http.ServeMux, door httpio.Door) {
	mux.Handle("GET /{$}", http.RedirectHandler(control.ConsolePath, http.StatusFound))
	mux.HandleFunc("GET "+control.ConsolePath, func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, control.ConsolePath)
		if name == "" {
			name = "index.html"
		}
		content, err := fs.ReadFile(web, "web/"+name)
		if err != nil || types[path.Ext(name)] == "" {
			door.NoRoute(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Type", types[path.Ext(name)])
		header.Set("Cache-Control", "no-cache")
		header.Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
		header.Set("Referrer-Policy", "no-referrer")
		if name == terminalPage {
			header.Set("Content-Security-Policy", terminalPolicy)
		} else {
			header.Set("Content-Security-Policy", pagePolicy)
			// A page that opens the console keeps no handle on it, and shares no process with it.
			header.Set("Cross-Origin-Opener-Policy", "same-origin")
			header.Set("Origin-Agent-Cluster", "?1")
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})
}
