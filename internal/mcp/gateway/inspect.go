package gateway

import (
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
)

// Inspection is what a server showed when it was started by itself.
type Inspection struct {
	Name string `json:"name"`
	// Error says why the rest is not whole.
	Error string `json:"error,omitempty"`
	lockfile.Server
	// These are only listed for a scan.
	Prompts   []jsontext.Value `json:"prompts,omitempty"`
	Resources []jsontext.Value `json:"resources,omitempty"`
	// Twice names the tools that it lists more than once.
	Twice []string `json:"twice,omitempty"`
}

// Inspect starts a server, lists what it offers, and calls none of it. The server is told of a client that can do
// everything, so that it shows every tool that it could. Before it is stopped, alive is called.
func Inspect(ctx context.Context, s Server, pin *lockfile.Server, version string, thorough bool, alive func()) Inspection {
	found := Inspection{Name: s.Name, Error: s.Problem}
	if s.Problem == "" {
		defer s.Host.Close()
		if err := found.fill(ctx, s, pin, version, thorough, alive); err != nil {
			found.Error = (&server{Server: s}).screenText(ctx, err.Error())
		}
	}
	return found
}

func (found *Inspection) fill(ctx context.Context, s Server, pin *lockfile.Server, version string, thorough bool, alive func()) (err error) {
	if found.Server, err = s.Host.Install(ctx, samePackages(pin, s.Code)); err != nil {
		return err
	}
	found.Config, found.Program = s.Code.Config, s.Code.Program
	conn, err := s.Host.Connect(ctx)
	if err != nil {
		return err
	}
	l := &link{timeout: s.Rules.StartTimeout, hear: func(*link, string, jsontext.Value) {}, answer: answerAsNobody}
	l.start(ctx, conn)
	defer l.close(errors.New("it has been inspected")) //nolint:errcheck // that is why
	ctx, cancel := s.withStartTimeout(ctx)
	defer cancel()
	everything := objectOf([]byte(`{"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}, "roots": {"listChanged": true}}`))
	if err := l.greet(ctx, hello{withSession, everything, ownInfo(version)}); err != nil {
		return err
	}
	found.Info = lockfile.Info{Name: fmt.Sprintf("%.200s", Text(l.info, "name")), Version: fmt.Sprintf("%.100s", Text(l.info, "version"))}
	found.Instructions, found.Tools = s.Host.Conceal(text(l.instructions)), map[string]json.RawMessage{}
	list := func(kind listKind) ([]jsontext.Value, error) {
		items, err := l.list(ctx, kind)
		for i, item := range items {
			items[i] = s.concealed(item)
		}
		return items, err
	}
	tools, err := list(toolList)
	for _, tool := range tools {
		if name := Text(tool, "name"); found.Tools[name] != nil {
			found.Twice = append(found.Twice, name)
		} else if name != "" {
			found.Tools[name] = json.RawMessage(tool)
		}
	}
	if err != nil || !thorough {
		return err
	}
	defer alive()
	if found.Prompts, err = list(promptList); err != nil {
		return err
	}
	for _, kind := range []listKind{resourceList, templateList} {
		items, err := list(kind)
		if found.Resources = append(found.Resources, items...); err != nil {
			return err
		}
	}
	return nil
}

func answerAsNobody(_ context.Context, method string, _ jsontext.Value) Message {
	if method == "roots/list" {
		return success(map[string][]string{"roots": {}})
	}
	return Failure(codeRefused, "caisson: the server is only being inspected")
}
