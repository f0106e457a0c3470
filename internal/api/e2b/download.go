package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

var errHeadOnly = errors.New("only the headers were asked for")

func (d door) download(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	file := wire.Path{Path: r.URL.Query().Get("path"), User: userOf(r)}
	if file.Path == "" {
		return errNoPath
	}
	compress, acceptable := chooseEncoding(r.Header.Get("Accept-Encoding"))
	if !acceptable {
		writeRefusal(w, http.StatusNotAcceptable, "no acceptable encoding found: use identity or gzip")
		return nil
	}
	part, isPart := parseRange(r.Header.Get("Range"))
	// No validator is given out, so none can match.
	isPart = isPart && r.Header.Get("If-Range") == ""

	begun := false
	var compressor *gzip.Writer
	open := func(entry wire.Entry) io.Writer {
		begun = true
		header, status := w.Header(), http.StatusOK
		start, length := part.Within(entry.Size)
		if isPart = isPart && entry.Sized; isPart && length == 0 {
			header.Set("Content-Range", fmt.Sprint("bytes */", entry.Size))
			writeRefusal(w, http.StatusRequestedRangeNotSatisfiable, fmt.Sprintf("the range is outside the file's %d bytes", entry.Size))
			return io.Discard
		}
		httpio.MarkAsDownload(w)
		header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(file.Path)}))
		header.Set("Vary", "Accept-Encoding")
		header.Set("Accept-Ranges", "bytes")
		var to io.Writer = w
		switch {
		case isPart:
			status = http.StatusPartialContent
			header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, start+length-1, entry.Size))
			header.Set("Content-Length", strconv.FormatInt(length, 10))
		case compress:
			header.Set("Content-Encoding", "gzip")
			compressor, _ = gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
			to = compressor
		case entry.Sized:
			header.Set("Content-Length", strconv.FormatInt(entry.Size, 10))
		}
		if w.WriteHeader(status); r.Method == http.MethodHead {
			return headWriter{}
		}
		return to
	}
	var err error
	if isPart {
		err = guest.ReadRange(r.Context(), wire.ReadRange{Path: file, Range: part}, open)
	} else {
		err = guest.ReadFile(r.Context(), file, open)
	}
	if err == nil && compressor != nil {
		err = compressor.Close()
	}
	if !begun {
		return err
	}
	if err != nil && !errors.Is(err, errHeadOnly) {
		panic(http.ErrAbortHandler) // a part must not pass for the whole
	}
	return nil
}

// headWriter stops a file that nobody will receive.
type headWriter struct{}

func (headWriter) Write([]byte) (int, error) { return 0, errHeadOnly }

// writeRefusal is for the statuses that belong to HTTP, and to no kind of fault.
func writeRefusal(w http.ResponseWriter, status int, message string) {
	httpio.WriteJSON(w, status, map[string]any{"code": status, "message": message})
}

// chooseEncoding compresses only for a client that asks for gzip alone, as the
// SDKs' option does. Most list several unasked, and would only be slowed.
func chooseEncoding(accepted string) (compress, acceptable bool) {
	wanted, others := map[string]bool{}, 0
	for item := range strings.SplitSeq(strings.ToLower(accepted), ",") {
		name, weight, _ := strings.Cut(strings.ReplaceAll(item, " ", ""), ";q=")
		quality, _ := strconv.ParseFloat(cmp.Or(weight, "1"), 64) // a broken one refuses
		if wanted[name] = quality > 0; wanted[name] && name != "gzip" {
			others++
		}
	}
	accepts := func(name string, unlisted bool) bool {
		for _, listed := range []string{name, "*"} {
			if yes, isListed := wanted[listed]; isListed {
				return yes
			}
		}
		return unlisted
	}
	plain := accepts("identity", true)
	compress = accepts("gzip", false) && (others == 0 || !plain)
	return compress, compress || plain
}

// parseRange takes one range of bytes. HTTP lets a server ignore any other, and send the whole.
func parseRange(header string) (part wire.Range, ok bool) {
	spec, isBytes := strings.CutPrefix(header, "bytes=")
	from, to, hasDash := strings.Cut(strings.TrimSpace(spec), "-")
	first, firstErr := strconv.ParseUint(from, 10, 62)
	last, lastErr := strconv.ParseUint(to, 10, 62)
	switch {
	case !isBytes || !hasDash:
		return part, false
	case from == "" && lastErr == nil && last > 0:
		return wire.Range{Offset: -int64(last)}, true
	case firstErr == nil && to == "":
		return wire.Range{Offset: int64(first)}, true
	case firstErr == nil && lastErr == nil && first <= last:
		return wire.Range{Offset: int64(first), Length: int64(last-first) + 1}, true
	}
	return part, false
}
