package sandboxtools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/guard"
)

const (
	// guardMargin is how much the guard sees on each side of a page, so that it finds a secret that the border cuts.
	guardMargin = 16 << 10
	asBase64    = "base64"
)

type encoded struct {
	Encoding string `json:"encoding,omitempty" jsonschema:"The default is text. Use base64 for a binary file."`
}

func boundFile(properties map[string]*jsonschema.Schema) {
	properties["path"].MinLength, properties["encoding"].Enum = new(1), []any{"text", asBase64}
}

type readInput struct {
	Path   string `json:"path" jsonschema:"The file. A relative path starts at the home directory."`
	Offset int    `json:"offset,omitempty" jsonschema:"The byte to start at, for a long file."`
	encoded
	target
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"The file. A relative path starts at the home directory."`
	Content string `json:"content" jsonschema:"All that the file is to hold."`
	encoded
	target
}

type listInput struct {
	Path string `json:"path,omitempty" jsonschema:"The folder. The default is the home directory."`
	target
}

func (s *session) addFileTools(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "read_file", Title: "Read a file", Annotations: reads(),
		Description: "Read a file in the sandbox. Text comes a page at a time, with a note of where the next starts. " +
			"A PNG, JPEG, GIF or WebP file comes as an image.",
	}, func(properties map[string]*jsonschema.Schema) {
		boundOffset(properties)
		boundFile(properties)
	}, (*call).readFile)
	annotations := changes(true, false)
	annotations.IdempotentHint = true
	addTool(s, server, &mcp.Tool{
		Name: "write_file", Title: "Write a file", Annotations: annotations,
		Description: "Create or replace a file in the sandbox, with any folders that it needs.",
	}, boundFile, (*call).writeFile)
	addTool(s, server, &mcp.Tool{
		Name: "list_files", Title: "List a folder", Annotations: reads(),
		Description: "List a folder in the sandbox, with the size of each file. The names of folders end in a slash.",
	}, nil, (*call).listFiles)
}

func (c *call) readFile(ctx context.Context, in readInput) error {
	b, err := c.enter(ctx, in.name())
	if err != nil {
		return err
	}
	before := min(in.Offset, guardMargin)
	window, size, err := b.api.ReadPart(ctx, in.Path, int64(in.Offset-before), int64(before+pageSize+guardMargin))
	switch {
	case err != nil:
		return err
	case len(window) == 0 && in.Offset == 0:
		c.say("(the file is empty)")
		return nil
	case len(window) <= before:
		return fmt.Errorf("the file ends before byte %d", in.Offset)
	}
	rest := window[before:]
	end := endOfPage(rest, pageSize)
	switch {
	case in.Encoding == asBase64:
		end = min(len(rest), pageSize/4*3)
		// A mask would damage the file, and no encoding may be a way round the guard.
		if page, err := c.guarded(ctx, b, window, before, before+end); err != nil {
			return err
		} else if page != readable(rest[:end]) {
			return errors.New("this part is withheld, since the guard would mask something in it: read it as text")
		}
		c.say("%s", base64.StdEncoding.EncodeToString(rest[:end]))
	case in.Offset == 0 && imageOf(window) != nil && !utf8.Valid(rest[:end]):
		return c.readImage(ctx, b, in.Path)
	case bytes.IndexByte(rest[:end], 0) >= 0:
		return fmt.Errorf(`this is a binary file of %d bytes. Look into it with run_code, or pass "encoding": "base64"`, max(size, int64(len(window))))
	default:
		page, err := c.guarded(ctx, b, window, before, before+end)
		if err != nil {
			return err
		}
		c.say("%s", page)
	}
	if end < len(rest) {
		c.more("read_file", in.Offset+end, size)
	}
	return nil
}

func (c *call) readImage(ctx context.Context, b *box, path string) error {
	data, _, err := b.api.ReadPart(ctx, path, 0, maxImageBytes+1)
	if err != nil {
		return err
	}
	image := imageOf(data)
	if image == nil || len(data) > maxImageBytes {
		return errors.New("the image is damaged, or larger than the 3MiB that an answer holds. Make a smaller one with run_code")
	}
	c.content = append(c.content, image)
	return nil
}

// guarded returns text[from:to] as a model may see it. The API masks output as it
// comes, but hands out files as they are.
func (c *call) guarded(ctx context.Context, b *box, text []byte, from, to int) (string, error) {
	result, err := c.API.GuardText(ctx, control.GuardRequest{Text: sameLength(text), Sandbox: b.api.SandboxID, Channel: "file"})
	switch {
	case err != nil:
		return "", err
	case result.Blocked:
		return "", fmt.Errorf("the text is withheld: %s", result.Reason)
	case from == 0 && to == len(text) && utf8.Valid(text):
		return result.Text, nil
	case result.Unlisted > 0:
		return "", errors.New("the text is withheld, since the guard found too much in it")
	}
	var page strings.Builder
	for _, found := range slices.SortedFunc(slices.Values(result.Findings), byStart) {
		if start, end := int(found.Start), int(found.End); found.Action.Hides() && start < to && end > from {
			page.WriteString(readable(text[from:max(start, from)]) + found.Mask())
			from = min(end, to)
		}
	}
	return page.String() + readable(text[from:to]), nil
}

func byStart(a, b guard.Finding) int { return cmp.Compare(a.Start, b.Start) }

// sameLength makes text fit for JSON, and leaves each byte in its place.
func sameLength(text []byte) string {
	valid := slices.Clone(text)
	for at := 0; at < len(valid); {
		character, size := utf8.DecodeRune(valid[at:])
		if character == utf8.RuneError && size == 1 {
			valid[at] = '?'
		}
		at += size
	}
	return string(valid)
}

func (c *call) writeFile(ctx context.Context, in writeInput) (err error) {
	content := []byte(in.Content)
	if in.Encoding == asBase64 {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return fmt.Errorf("the content is not base64: %w", err)
		}
	}
	b, err := c.enter(ctx, in.name())
	if err == nil {
		err = b.sdk.Files().WriteFile(ctx, in.Path, content)
	}
	if err == nil {
		c.say("Wrote %d bytes to %s.", len(content), in.Path)
	}
	return err
}

func (c *call) listFiles(ctx context.Context, in listInput) error {
	b, err := c.enter(ctx, in.name())
	if err != nil {
		return err
	}
	entries, err := b.sdk.Files().List(ctx, cmp.Or(in.Path, "~"))
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		c.say("(the folder is empty)")
		return nil
	}
	var lines []byte
	for _, entry := range entries {
		lines = append(lines, describe(entry)+"\n"...)
	}
	text, err := c.guarded(ctx, b, lines, 0, len(lines))
	var listing capture
	fmt.Fprint(&listing, text)
	c.show("", &listing)
	return err
}

func describe(entry client.Entry) string {
	oneLine := func(name string) string {
		if strings.ContainsFunc(name, unicode.IsControl) {
			return fmt.Sprintf("%q", name)
		}
		return name
	}
	switch {
	case entry.Mode&fs.ModeSymlink != 0:
		return oneLine(entry.Name) + " -> " + oneLine(entry.Target)
	case entry.Mode.IsDir():
		return oneLine(entry.Name) + "/"
	}
	return fmt.Sprintf("%s\t%d bytes", oneLine(entry.Name), entry.Size)
}
