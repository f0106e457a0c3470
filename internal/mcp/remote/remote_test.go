package remote

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`

func TestEachTransportOfTheOfficialServerIsSpoken(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "greet"}, func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "hello"}}}, nil, nil
	})
	only := func(*http.Request) *mcp.Server { return server }
	for name, handler := range map[string]http.Handler{
		"events": mcp.NewStreamableHTTPHandler(only, nil), "sse": mcp.NewSSEHandler(only, nil),
		"json": mcp.NewStreamableHTTPHandler(only, &mcp.StreamableHTTPOptions{JSONResponse: true}),
	} {
		t.Run(name, func(t *testing.T) {
			origin := httptest.NewServer(handler)
			defer origin.Close()
			conn, err := Server{URL: origin.URL, SSE: name == "sse", Transport: origin.Client().Transport}.Dial(t.Context())
			testmain.Must(t, err)
			defer conn.Close()
			for _, step := range [][2]string{
				{initialize, "serverInfo"}, {`{"jsonrpc":"2.0","method":"notifications/initialized"}`},
				{`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"greet"}}`, "hello"},
			} {
				if testmain.Must(t, conn.Write([]byte(step[0]))); step[1] == "" {
					continue
				}
				if answer, err := conn.Read(); !strings.Contains(string(answer), step[1]) {
					t.Fatalf("%s gave %s, %v", step[0], answer, err)
				}
			}
		})
	}
}

func TestACredentialFollowsNoRedirectToAnotherSite(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other site was reached") }))
	defer other.Close()
	origin := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusTemporaryRedirect))
	defer origin.Close()
	conn, err := Server{URL: origin.URL, Headers: map[string]string{"Authorization": "x"}, Transport: origin.Client().Transport}.Dial(t.Context())
	testmain.Must(t, err)
	defer conn.Close()
	testmain.Must(t, conn.Write([]byte(initialize)))
	if _, err := conn.Read(); err == nil || !strings.Contains(err.Error(), "another site") {
		t.Errorf("it gave %v", err)
	}
}

func TestEventsAreReadHoweverTheyAreWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream strings.Builder
		var got, want []string
		end, gap := rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end"), rapid.SampledFrom([]string{"", " "}).Draw(t, "gap")
		for i, lines := range rapid.SliceOf(rapid.SliceOfN(rapid.StringMatching(`[a:{][a: ]{0,5}`), 1, 3)).Draw(t, "events") {
			fmt.Fprint(&stream, ": alive", end, end, "id:", gap, i, end, "data:", gap, strings.Join(lines, end+"data:"+gap), end, end)
			want = append(want, fmt.Sprint(i, strings.Join(lines, " ")))
		}
		testmain.Must(t, readEvents(iotest.OneByteReader(strings.NewReader(stream.String()+"data: cut short")), func(e event) bool {
			got = append(got, e.id+string(e.data))
			return true
		}))
		if !slices.Equal(got, want) {
			t.Fatalf("%q gave %q", stream.String(), got)
		}
	})
}

func FuzzReadEvents(f *testing.F) {
	f.Add("\ufeffevent: message\r\nid: 1\nretry: 5\ndata: {\ndata: }\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		testmain.Must(t, readEvents(strings.NewReader(stream), func(e event) bool {
			if strings.Contains(e.id+string(e.data), "\n") {
				t.Fatalf("%q gave an event with a line break", stream)
			}
			return true
		}))
	})
}
