package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
)

// flushDelay lets a short answer go in one packet. One of unknown length is passed on at once.
const flushDelay = 5 * time.Millisecond

// halfClosedPatience is how long a server may be silent to a client that has closed its half.
const halfClosedPatience = 10 * time.Second

// exchange is one HTTP request of the guest's.
type exchange struct {
	*flow
	controller *http.ResponseController
	attempt    policy.Attempt
	// methods are the request's own, and those that it asks to be taken for.
	methods []string
	// body is set once the request's has been read whole.
	body *io.SectionReader
	// hungUp is done once the client has stopped sending, and abandon ends the exchange.
	hungUp  context.Context
	abandon context.CancelFunc
	// blocked is set once the guard has stopped the body.
	blocked atomic.Pointer[screen.Blocked]
	// cleanup runs when the answer has been passed on.
	cleanup []func()
}

func (g *Gateway) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if !g.begin() {
		return
	}
	defer g.work.Done()
	x := &exchange{flow: r.Context().Value(flowKey{}).(*flow), controller: http.NewResponseController(w)}
	defer func() {
		for _, undo := range x.cleanup {
			undo()
		}
	}()
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	defer cancel()
	x.hungUp, x.abandon = r.Context(), cancel
	defer context.AfterFunc(x.ctx, cancel)()
	defer context.AfterFunc(x.hungUp, func() {
		if r.ProtoMajor == 1 {
			x.awaitSilence(ctx)
		}
		cancel()
	})()

	// The proxy panics when an answer breaks off. HTTP/1.0 has no chunks, so only a reset tells that from the end.
	mustReset := !r.ProtoAtLeast(1, 1)
	defer func() {
		if mustReset {
			x.cancel()
		}
	}()

	w.Header()["Content-Type"] = nil // never guessed
	(&httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x, FlushInterval: flushDelay, BufferPool: bufferPool{}, ErrorLog: silent,
	}).ServeHTTP(w, r.WithContext(ctx))
	mustReset = false
}

// awaitSilence lets an answer reach a client that has only closed its half. One
// that has gone looks the same, until it is written to.
func (x *exchange) awaitSilence(ctx context.Context) {
	for before := int64(-1); x.guest.received.Load() != before; {
		before = x.guest.received.Load()
		select {
		case <-ctx.Done():
			return
		case <-time.After(halfClosedPatience):
		}
	}
}

type bufferPool struct{}

func (bufferPool) Get() []byte  { return copyBuffers.Get().(*[128 << 10]byte)[:] }
func (bufferPool) Put(b []byte) { copyBuffers.Put((*[128 << 10]byte)(b)) }

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL = &url.URL{Scheme: "http", Host: x.to.String(), Path: r.In.URL.Path, RawPath: r.In.URL.RawPath, RawQuery: r.In.URL.RawQuery}
	if r.In.TLS != nil {
		out.URL.Scheme = "https"
	}
	if x.to.Port == defaultPort(out) {
		out.URL.Host = strings.TrimSuffix(out.URL.Host, ":"+strconv.Itoa(int(x.to.Port)))
	}
	out.Header.Del("Expect")
	// After any upgrade but a WebSocket's, requests would pass unread. Clients do without.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
	x.attempt = attemptOn(x.to, "")
	x.attempt.Method, x.attempt.Path = out.Method, out.URL.EscapedPath()
}

func defaultPort(request *http.Request) uint16 {
	if request.URL.Scheme == "https" {
		return 443
	}
	return 80
}

// RoundTrip always has an answer, so that a refusal reaches the model as text.
func (x *exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	g := x.gateway
	// HTTP/2 could otherwise turn one connection into hundreds.
	open, most := g.requests.Add(1), g.network.Load().Caps().Connections
	x.cleanup = append(x.cleanup, func() { g.requests.Add(-1) })
	if open > 2*int64(most) {
		panic(http.ErrAbortHandler) // even refusals take memory, while a guest does not read them
	}
	if open > int64(most) {
		return x.refuse(request, &policy.Denial{
			Target: x.summary(request), Rule: g.network.Load().Key("limits.connections"), Reason: fmt.Sprintf("%d requests are open already", most),
		}), nil
	}
	if err := g.actions.Wait(request.Context()); err != nil {
		return nil, err
	}
	answer := func(request *http.Request) *http.Response {
		response, err := x.forward(request)
		if blocked := x.blocked.Load(); err != nil && blocked != nil {
			err = x.denialOf(request, blocked)
		}
		if err != nil {
			return x.refuse(request, err)
		}
		return response
	}
	if g.tape == nil {
		return answer(request), nil
	}
	request.Header.Set("Accept-Encoding", "identity") // so that the cassette can be read
	response, err := g.tape.Exchange(request, answer)
	if err != nil {
		return x.refuse(request, &policy.Denial{Target: x.summary(request), Rule: replayRule.Name, Reason: err.Error()}), nil
	}
	return response, nil
}

func (x *exchange) summary(request *http.Request) string {
	return fmt.Sprintf("%.32s %s://%s%.300s", request.Method, request.URL.Scheme, request.URL.Host, request.URL.EscapedPath())
}

// refuse turns a denial or a failure into an answer.
func (x *exchange) refuse(request *http.Request, err error) *http.Response {
	status, kind, text := http.StatusBadGateway, "unreachable", fmt.Sprintf("caisson: %s failed: %s\n", x.summary(request), dial.Explain(err))
	if denial, denied := errors.AsType[*policy.Denial](err); denied {
		x.gateway.deny(x.attempt, denial)
		status, kind, text = http.StatusForbidden, "denied", "caisson: "+denial.Error()+"\n"
	}
	return &http.Response{
		StatusCode: status, Request: request, ContentLength: int64(len(text)), Body: io.NopCloser(strings.NewReader(text)),
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Content-Length": {strconv.Itoa(len(text))}, cassette.RefusalHeader: {kind}},
	}
}

func (x *exchange) decide(request *http.Request) (*policy.Rule, bool, error) {
	path, err := netaddr.ParsePath(request.URL.EscapedPath())
	if err != nil {
		return nil, false, byCaisson(x.summary(request), "its target is not a path")
	}
	asked := policy.HTTPRequest{
		To: x.to, Method: strings.ToUpper(request.Method), Path: path, Overrides: request.URL.Query()["_method"],
		HasBody: request.Body != nil, Upgrade: request.Header.Get("Upgrade") != "",
	}
	for name, values := range request.Header {
		if policy.IsMethodOverride(name) {
			asked.Overrides = append(asked.Overrides, values...)
		}
	}
	for i, method := range asked.Overrides {
		asked.Overrides[i] = strings.ToUpper(strings.TrimSpace(method))
	}
	x.methods = append([]string{asked.Method}, asked.Overrides...)
	rule, ask, denial := x.gateway.network.Load().Request(asked)
	if denial != nil {
		return nil, false, denial
	}

	// A server at an allowed address may be asked for any of its sites. One that
	// is allowed by name, or is sent a secret, only for that one.
	if x.to.Host.IsName() || rule.Secret != "" || rule.Login != "" || rule.Paths != nil {
		if named, _ := netaddr.ParseEndpoint(request.Host, 1); request.Host != "" && named.Host != x.to.Host {
			return nil, false, byCaisson(x.summary(request), "its Host header is another host's; connect to each host by its own name")
		}
		request.Host = request.URL.Host
	}
	return rule, ask, nil
}

func (x *exchange) forward(request *http.Request) (*http.Response, error) {
	rule, ask, err := x.decide(request)
	if err != nil {
		return nil, err
	}
	// A tape keeps the request as the guest made it.
	request = request.Clone(request.Context())
	credentials, err := x.credentialsFor(request, rule)
	if err != nil {
		return nil, err
	}
	if err := x.screenRequest(request, credentials.handle); err != nil {
		return nil, err
	}
	x.attempt.Path = request.URL.EscapedPath()
	if request.Body != nil && x.gateway.supervisor.Marks().Private != "" && !x.gateway.network.Load().Trusts(rule) {
		// Else the start of the answer could shape the rest of the body.
		if _, err := x.spool(request); err != nil {
			return nil, err
		}
	}
	threeWay := x.reasonToHoldRequest(request, rule)
	if ask || threeWay != "" {
		// Nobody should be asked on behalf of a client that may have given up.
		stop := context.AfterFunc(x.hungUp, x.abandon)
		err := x.hold(request, rule, threeWay, credentials)
		if stop(); err != nil {
			return nil, err
		}
		// The secret may have been changed or removed during the wait.
		if credentials.bound != nil {
			if credentials.bound, err = x.boundSecret(request.Context(), rule); err != nil {
				return nil, err
			}
			credentials.masker = credentials.masker.With(valuesOf(credentials.bound)...)
		}
	}
	if err := x.addCredentials(request, credentials); err != nil {
		return nil, err
	}
	x.attempt.Rule = rule.Name
	record := details(x.attempt)
	if names := credentials.names(); names != nil {
		record["secrets"] = names
	}
	if x.gateway.supervisor.Record("egress.request", record) != nil {
		return nil, byCaisson(x.summary(request), unrecordable)
	}

	if err := x.noteRead(rule); err != nil {
		return nil, err
	}

	_ = x.controller.EnableFullDuplex() // HTTP/2 is already
	response, err := x.send(request, rule)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusUnauthorized {
		x.gateway.tokens.forget(rule.Secret)
	}
	return response, x.mask(response, credentials.masker)
}
