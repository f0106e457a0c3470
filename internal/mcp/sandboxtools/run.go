package sandboxtools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/client"
)

const (
	maxTimeout = time.Hour
	// These bound one answer. Models refuse larger images, and clients larger messages.
	maxImages     = 10
	maxImageBytes = 3 << 20
)

var colours = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

type timed struct {
	Timeout float64 `json:"timeout,omitempty" jsonschema:"Seconds after which it is interrupted. The default is 50."`
}

func (t timed) limit() time.Duration {
	return cmp.Or(time.Duration(t.Timeout*float64(time.Second)), patience)
}

func boundTimeout(properties map[string]*jsonschema.Schema) {
	properties["timeout"].Minimum, properties["timeout"].Maximum = new(0.0), new(maxTimeout.Seconds())
}

type codeInput struct {
	Code     string `json:"code" jsonschema:"The code to run."`
	Language string `json:"language,omitempty" jsonschema:"The default is python. Each language has its own variables."`
	timed
	target
}

type commandInput struct {
	Command string `json:"command" jsonschema:"A Bash command line or script."`
	Dir     string `json:"cwd,omitempty" jsonschema:"The working directory. The default is the home directory."`
	timed
	target
}

func (s *session) addRunTools(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "run_code", Title: "Run code", Annotations: changes(true, true),
		Description: "Run code in the sandbox as a notebook cell: variables, imports and functions are kept for later calls, " +
			"even after an error or a timeout. Returns what it printed, the value of its last expression, and any error. " +
			"Matplotlib charts and displayed images come back as images. Python usually has numpy, pandas, matplotlib, scipy " +
			"and scikit-learn. Long output is cut in the middle, and read_output gives the rest.",
	}, func(properties map[string]*jsonschema.Schema) {
		properties["language"].Enum = []any{"python", "javascript", "typescript", "bash"}
		boundTimeout(properties)
	}, (*call).runCode)
	addTool(s, server, &mcp.Tool{
		Name: "run_command", Title: "Run a command", Annotations: changes(true, true),
		Description: "Run a shell command in the sandbox, and return its output and exit status. Each call has a new shell with " +
			"no input, so cd and export do not carry over, but files do. Start a server or a long job in the background, as in " +
			"`job > job.log 2>&1 &`. Long output is cut in the middle, and read_output gives the rest.",
	}, boundTimeout, (*call).runCommand)
}

func (c *call) runCode(ctx context.Context, in codeInput) error {
	b, err := c.enter(ctx, in.name())
	if err != nil {
		return err
	}
	var stdout, stderr, values capture
	stop := c.watch(ctx, b)
	execution, err := b.sdk.RunCell(ctx, client.Cell{Code: in.Code, Language: in.Language, Timeout: in.limit(), Stdout: &stdout, Stderr: &stderr})
	awaited := stop()

	var images []mcp.Content
	room, leftOut := maxImageBytes, 0
	for _, result := range execution.Results {
		image := cmp.Or(imageOf(result.PNG), imageOf(result.JPEG))
		switch {
		case image == nil:
			fmt.Fprint(&values, endLine(textOf(result)))
		case len(images) == maxImages || len(image.Data) > room:
			leftOut++
		default:
			images, room = append(images, image), room-len(image.Data)
		}
	}
	c.show("", &stdout)
	c.show("", &values)
	c.showStderr(&stderr)
	if leftOut > 0 {
		c.say("caisson: %d images were left out, since one answer holds %d and 3MiB of them. Show fewer, or make them smaller", leftOut, maxImages)
	}
	if raised, ok := errors.AsType[*client.CellError](err); ok && raised.Limit == client.LimitTime {
		err = fmt.Errorf("the code was interrupted at its timeout of %v%s", in.limit(), awaited)
	} else if ok {
		c.showRaised(raised)
		err = nil
	}
	if c.content = append(c.content, images...); err == nil && !c.failed && stdout.size+stderr.size+len(execution.Results) == 0 {
		c.say("(no output)")
	}
	return err
}

func (c *call) showStderr(stderr *capture) {
	// The API words a denial for its own callers.
	if c.show("[stderr]\n", stderr); bytes.Contains(stderr.last(), []byte("network.allowOut")) {
		c.say("caisson: the user can also start this MCP server with --allow HOST, or with --allow-packages for pip, npm and apt")
	}
}

func (c *call) showRaised(raised *client.CellError) {
	var report capture
	traceback := colours().ReplaceAllString(raised.Traceback, "")
	fmt.Fprint(&report, endLine(traceback))
	if !strings.Contains(traceback, raised.Name) {
		fmt.Fprint(&report, raised.Error())
	}
	c.failed = true
	c.show("[error]\n", &report)
}

// imageOf goes by the content, since a wrong type has the model's provider refuse the whole conversation.
func imageOf(data []byte) *mcp.ImageContent {
	switch kind := http.DetectContentType(data); kind {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return &mcp.ImageContent{Data: data, MIMEType: kind}
	}
	return nil
}

// textOf picks the form of a result that a model reads best.
func textOf(result client.Result) string {
	text := result.Text
	if strings.HasPrefix(text, "<plotly Figure") {
		return text + "\ncaisson: this kind of chart needs a browser. Draw it with matplotlib or seaborn to see it as an image"
	}
	if strings.HasPrefix(text, "<IPython.core.display.") {
		text = ""
	}
	return cmp.Or(result.Markdown, text, result.LaTeX, string(result.JSON), result.HTML, result.SVG, result.Text,
		"caisson: a result has no form as text or as an image. For a chart, use matplotlib")
}

func (c *call) runCommand(ctx context.Context, in commandInput) error {
	b, err := c.enter(ctx, in.name())
	if err != nil {
		return err
	}
	var stdout, stderr capture
	command := client.Shell(in.Command)
	command.Dir, command.Timeout, command.Stdout, command.Stderr = in.Dir, in.limit(), &stdout, &stderr
	stop := c.watch(ctx, b)
	_, err = b.sdk.Run(ctx, command)
	awaited := stop()

	c.show("", &stdout)
	c.showStderr(&stderr)
	exit, exited := errors.AsType[*client.ExitError](err)
	switch {
	case err == nil:
		c.say("[exit status 0]")
	case !exited || exit.Reason == "" && exit.Signal != 0:
		return err
	case exit.Limit == client.LimitTime:
		return fmt.Errorf("the command was killed at its timeout of %v%s", in.limit(), awaited)
	case exit.Reason != "" && !bytes.Contains(stderr.last(), []byte(exit.Reason)):
		return err
	case exit.Signal != 0:
		c.say("[ended by signal %d]", exit.Signal)
	default:
		c.say("[exit status %d]", exit.Code)
	}
	c.failed = err != nil
	return nil
}

// watch reports on a call while it runs. stop returns the advice for a timeout.
func (c *call) watch(ctx context.Context, b *box) (stop func() string) {
	ctx, cancel := context.WithCancel(ctx)
	advice := make(chan string)
	go func() {
		var waiting string
		for looks, count := time.Tick(time.Second), 1; ctx.Err() == nil; count++ {
			select {
			case <-ctx.Done():
				continue
			case <-looks:
			}
			record, err := c.API.Describe(ctx, b.api.SandboxID)
			if err != nil {
				continue // the call itself will say what is wrong
			}
			before := waiting
			if waiting = strings.Join(record.Waiting, ", "); waiting != "" && waiting != before {
				c.Log.Warn(`an action waits for approval: "caisson approvals show ID", then approve or deny it`, "id", waiting)
			}
			if waiting != "" {
				c.report(ctx, `Waiting for a person to answer in "caisson approvals": `+waiting)
			} else if count%int(reportEvery.Seconds()) == 0 {
				c.report(ctx, "Running")
			}
		}
		if waiting != "" {
			advice <- `, while it waited for a person's approval. Ask the user to watch "caisson approvals", and run it again with a longer timeout`
		} else {
			advice <- ". Pass a longer timeout, or run it in the background with run_command"
		}
	}()
	return func() string {
		cancel()
		return <-advice
	}
}
