package cassette

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
)

const (
	volatile = "<volatile>"
	// maxDifference is how much of a difference is shown, and maxCompared how much is worked through for it.
	maxDifference = 2000
	maxCompared   = 64 << 10
)

var (
	// volatileName matches the fields and parameters that differ each time for the same request.
	volatileName = regexp.MustCompile(`(?i)^(tool_?call_?id|tool_?use_?id|call_?id|request_?id|trace_?id|span_?id|idempotency_?key|` +
		`nonce|timestamp|_|x-amz-date)$`)
	// volatileValue matches tool-call IDs, UUIDs and times of day wherever they stand.
	volatileValue = regexp.MustCompile(`\b(?:call|toolu|srvtoolu|tooluse|fc|msg|chatcmpl|resp)[-_][A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*|` +
		`(?i:\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b)|` +
		`\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?`)
	// A credential's length is no part of a request. A form's asterisks are escaped.
	masked = regexp.MustCompile(`\*{8,}|(?:%2A){8,}`)
)

// exact is the same only for requests that are.
func (r Request) exact() string {
	return fmt.Sprintf("%s %s %s\n%s%s", r.Method, r.URL, r.Header.Get("Range"), r.Body.Blob, r.Body.inline())
}

// canonical is a request without its volatile parts, laid out to be compared line by line.
// An ID in its URL is left as it is, since that says which thing is meant.
func (r Request) canonical() string {
	where, query, _ := strings.Cut(r.URL, "?")
	text := r.Method + " " + where + "\n" + canonicalForm(query)
	if wanted := r.Header.Get("Range"); wanted != "" {
		text += "Range: " + wanted + "\n"
	}
	return masked.ReplaceAllString(text+r.canonicalBody(), "********")
}

func canonicalForm(encoded string) string {
	values, err := url.ParseQuery(encoded)
	if err != nil {
		return encoded + "\n"
	}
	for name, list := range values {
		for i := range list {
			if volatileName.MatchString(name) {
				list[i] = volatile
			}
		}
	}
	if len(values) == 0 {
		return ""
	}
	return strings.ReplaceAll(values.Encode(), "&", "\n") + "\n"
}

func (r Request) canonicalBody() string {
	body := r.Body.inline()
	if r.Body.Blob != "" {
		return "a large body with the digest " + r.Body.Blob + "\n"
	}
	if r.Header.Get("Content-Encoding") == "gzip" {
		if unzipped, err := gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, _ = io.ReadAll(io.LimitReader(unzipped, min(100*int64(len(body)), int64(maxNormalised))))
		}
	}
	kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if boundary := params["boundary"]; boundary != "" {
		body = bytes.ReplaceAll(body, []byte("--"+boundary), []byte("--"+volatile))
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	switch {
	case len(body) == 0:
		return ""
	case json.Valid(body) && decoder.Decode(&value) == nil:
		var lines strings.Builder
		flatten(&lines, "", value, false, 0)
		return lines.String()
	case kind == "application/x-www-form-urlencoded":
		return canonicalForm(string(body))
	case !utf8.Valid(body):
		return fmt.Sprintf("%d bytes with the digest %x\n", len(body), sha256.Sum256(body))
	}
	return volatileValue.ReplaceAllString(string(body), volatile) + "\n"
}

// flatten writes JSON with one value on each line, and keys in order. Indentation
// stops growing, so that deep nesting cannot make the text huge.
func flatten(to *strings.Builder, name string, value any, inToolCall bool, depth int) {
	indent := strings.Repeat(" ", min(depth, 20))
	if name != "" {
		indent += strconv.Quote(name) + ": "
	}
	if volatileName.MatchString(name) || name == "id" && inToolCall {
		value = volatile
	}
	switch value := value.(type) {
	case map[string]any:
		kind, _ := value["type"].(string)
		isCall := value["function"] != nil || value["functionCall"] != nil || strings.Contains(kind, "tool_use") || kind == "function_call"
		to.WriteString(indent + "{\n")
		for _, key := range slices.Sorted(maps.Keys(value)) {
			flatten(to, key, value[key], isCall || name == "functionCall" || name == "functionResponse", depth+1)
		}
		to.WriteString(strings.Repeat(" ", min(depth, 20)) + "}\n")
	case []any:
		to.WriteString(indent + "[\n")
		for _, item := range value {
			flatten(to, "", item, false, depth+1)
		}
		to.WriteString(strings.Repeat(" ", min(depth, 20)) + "]\n")
	case string:
		to.WriteString(indent + strconv.Quote(volatileValue.ReplaceAllString(value, volatile)) + "\n")
	default:
		fmt.Fprintf(to, "%s%v\n", indent, value)
	}
}

// likeness counts the lines that two canonical requests share, less those that
// they do not. The first line, which says where they go, outweighs the rest.
func likeness(lines map[string]bool, firstLine, other string) (score int) {
	if strings.HasPrefix(other, firstLine) {
		score = 1 << 30
	}
	for line := range strings.Lines(other) {
		if lines[line] {
			score++
		} else {
			score--
		}
	}
	shared := 0
	for shared < min(len(firstLine), len(other)) && firstLine[shared] == other[shared] {
		shared++
	}
	return score + 1000*shared
}

// Difference returns a unified diff of two texts, cut to what a person will read.
func Difference(fromName, toName, from, to string) string {
	// All but the last few lines that they start with are the same, and need no work.
	same := 0
	for same < min(len(from), len(to)) && from[same] == to[same] {
		same++
	}
	skip := 0
	if same > maxCompared/2 {
		skip = same - 200
	}
	cut := func(text string) string { return strings.ToValidUTF8(text[skip:min(len(text), skip+maxCompared)], "?") }
	var shown strings.Builder
	for line := range strings.Lines(udiff.Unified(fromName, toName, cut(from), cut(to))) {
		if shown.Len() > maxDifference {
			return shown.String() + "...\n"
		}
		shown.WriteString(strings.ToValidUTF8(strings.TrimSuffix(line[:min(len(line), 400)], "\n"), "") + "\n")
	}
	return shown.String()
}
