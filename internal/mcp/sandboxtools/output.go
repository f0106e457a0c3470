package sandboxtools

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Sizes in bytes. An answer stays well below the 25,000 tokens at which some clients refuse one.
const (
	shownHead, shownTail = 8000, 4000
	pageSize             = 24000
	// keptPerOutput is how much of one output read_output has, and keptPerClient of all.
	keptPerOutput = 8 << 20
	keptPerClient = 32 << 20
)

// capture keeps the start of an output, and its end.
type capture struct {
	head, tail []byte
	size       int
}

func (c *capture) Write(p []byte) (int, error) {
	fits := min(len(p), keptPerOutput-len(c.head))
	c.head, c.size = append(c.head, p[:fits]...), c.size+len(p)
	if c.tail = append(c.tail, p[max(0, len(p)-shownTail):]...); len(c.tail) > 4*shownTail {
		c.tail = slices.Clone(c.last())
	}
	return len(p), nil
}

func (c *capture) last() []byte { return c.tail[max(0, len(c.tail)-shownTail):] }

// outputs are those that were cut, the latest last.
type outputs struct {
	mu    sync.Mutex // guards what follows
	kept  []*capture
	count int
	bytes int
}

func (o *outputs) add(output *capture) (number int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept, o.count, o.bytes = append(o.kept, output), o.count+1, o.bytes+len(output.head)
	for o.bytes > keptPerClient {
		o.bytes -= len(o.kept[0].head)
		o.kept = slices.Delete(o.kept, 0, 1)
	}
	return o.count
}

func (o *outputs) find(number int) (*capture, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch at := len(o.kept) - 1 - (o.count - number); {
	case number < 1 || number > o.count:
		return nil, fmt.Errorf("there is no output %d: the note in an output that was cut has its number", number)
	case at < 0:
		return nil, fmt.Errorf("output %d has made room for later ones. Run the code again, and send its output to a file", number)
	default:
		return o.kept[at], nil
	}
}

// show adds an output to the answer, without its middle if it is long.
func (c *call) show(label string, output *capture) {
	switch {
	case output.size == 0:
	case output.size <= shownHead+shownTail+1000:
		c.say("%s%s", label, readable(output.head))
	default:
		head, tail := output.head[:endOfPage(output.head, shownHead)], output.last()
		if at := bytes.IndexByte(tail, '\n'); at >= 0 && at < shownTail/2 {
			tail = tail[at+1:]
		}
		tail = tail[startOfCharacter(tail):]
		c.say("%s%s[caisson: %d of %d bytes are left out here. To read them, call read_output with {\"output\": %d, \"offset\": %d}]\n%s",
			label, endLine(readable(head)), output.size-len(head)-len(tail), output.size, c.outputs.add(output), len(head), readable(tail))
	}
}

// endOfPage returns where to cut text so as to have at most size bytes: after a line if one ends near, and never within a character.
func endOfPage(text []byte, size int) int {
	if len(text) <= size {
		return len(text)
	}
	if at := bytes.LastIndexByte(text[:size], '\n'); at >= size/2 {
		return at + 1
	}
	for end := size; end > max(size-utf8.UTFMax, 0); end-- {
		if utf8.RuneStart(text[end]) {
			return end
		}
	}
	return size
}

func startOfCharacter(text []byte) int {
	return max(0, slices.IndexFunc(text[:min(len(text), utf8.UTFMax)], utf8.RuneStart))
}

func readable(text []byte) string { return strings.ToValidUTF8(string(text), "\uFFFD") }

func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// cutShort bounds a message that a guest may have written.
func cutShort(message string) string {
	if end := endOfPage([]byte(message), shownTail); end < len(message) {
		return message[:end] + "…"
	}
	return message
}

type outputInput struct {
	Output int `json:"output" jsonschema:"The output's number, from the note where it was cut."`
	Offset int `json:"offset,omitempty" jsonschema:"The byte to start at, from that note."`
}

func boundOffset(properties map[string]*jsonschema.Schema) {
	properties["offset"].Minimum, properties["offset"].Maximum = new(0.0), new(float64(1<<53))
}

func (s *session) addOutputTool(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "read_output", Title: "Read more of an output", Annotations: reads(),
		Description: "Read the part of a long output that another tool left out, a page at a time, without running anything again.",
	}, boundOffset, (*call).readOutput)
}

func (c *call) readOutput(_ context.Context, in outputInput) error {
	output, err := c.outputs.find(in.Output)
	if err != nil {
		return err
	}
	if in.Offset >= output.size {
		return fmt.Errorf("output %d has only %d bytes", in.Output, output.size)
	}
	rest := output.head[min(in.Offset, len(output.head)):]
	page := rest[:endOfPage(rest, pageSize)]
	c.say("%s", readable(page))
	if len(page) < len(rest) {
		c.more("read_output", in.Offset+len(page), int64(output.size))
	} else if len(output.head) < output.size {
		c.say("[caisson: only the first 8MiB of these %d bytes were kept. To see more, send the output to a file]", output.size)
	}
	return nil
}

// more follows a page with a text of its own, so that pages can be joined as they are.
func (c *call) more(tool string, next int, size int64) {
	of := ""
	if size > 0 {
		of = fmt.Sprintf(" of %d", size)
	}
	c.content = append(c.content, &mcp.TextContent{
		Text: fmt.Sprintf("\n[caisson: that was up to byte %d%s. For more, call %s again with \"offset\": %[1]d]", next, of, tool),
	})
}
