package gateway

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// A server is pinged after idleCheck, and has lastChance to answer once a call of it has timed out.
	idleCheck, lastChance = 30 * time.Second, 3 * time.Second
	// A server that says more than this, beside its answers, is slowed.
	messagesPerSecond, messageBurst = 1000, 5000
	maxRoundTrips                   = 10

	metaPrefix       = "io.modelcontextprotocol/"
	metaVersion      = metaPrefix + "protocolVersion"
	metaCapabilities = metaPrefix + "clientCapabilities"
	metaClient       = metaPrefix + "clientInfo"
	metaLogLevel     = metaPrefix + "logLevel"
	metaServer       = metaPrefix + "serverInfo"
	metaSubscription = metaPrefix + "subscriptionId"
)

var errHung = errors.New("it stopped answering")

// hello is what a client says of itself.
type hello struct {
	Version      string         `json:"protocolVersion"`
	Capabilities object         `json:"capabilities"`
	Client       jsontext.Value `json:"clientInfo"`
}

// link is one run of a server, or one session with a remote one.
type link struct {
	*peer
	conn    Conn
	work    sync.WaitGroup
	timeout time.Duration
	// answer and hear take the server's requests and notifications.
	answer func(ctx context.Context, method string, params jsontext.Value) Message
	hear   func(l *link, method string, params jsontext.Value)

	// These are set by greet.
	said               hello
	offers             object
	info, instructions jsontext.Value

	// heard counts its answers, asking its requests that wait for the client, and carried their bytes.
	heard, asking, carried atomic.Int64
	answeredAt             atomic.Pointer[time.Time]
	suspect                chan time.Duration
	logLevel               atomic.Pointer[string]
	// progress holds a func() for each token of an open call.
	progress sync.Map
}

func (l *link) start(ctx context.Context, conn Conn) {
	l.peer, l.conn, l.suspect = newPeer(ctx), conn, make(chan time.Duration, 1)
	l.work.Go(l.read)
	l.work.Go(func() {
		for {
			select {
			case line := <-l.outbox:
				if err := conn.Write(l.taken(line)); err != nil {
					l.end(err)
				}
			case <-l.ctx.Done():
				return
			}
		}
	})
}

// close returns why it ended.
func (l *link) close(cause error) error {
	l.end(cause)
	l.conn.Close()
	l.work.Wait()
	return context.Cause(l.ctx)
}

func (l *link) read() {
	pace := rate.NewLimiter(messagesPerSecond, messageBurst)
	for {
		line, err := l.conn.Read()
		if err != nil {
			l.end(err)
			return
		}
		switch m, err := Parse(line); {
		case m.Method == "" && m.ID != nil && l.awaits(m.ID):
			if l.heard.Add(1); err != nil {
				m = Failure(CodeInternal, "caisson: the server's answer is malformed, or has a name twice").To(m.ID)
			}
			l.settle(m)
			continue
		case err != nil || m.Method == "": // many servers log to stdout
		case m.IsRequest():
			l.serve(&l.work, m, func(ctx context.Context) Message { return l.fulfil(ctx, m.Method, m.Params) })
		case m.Method == "notifications/cancelled":
			l.cancel(m.Params)
		default:
			l.hear(l, m.Method, m.Params)
		}
		if pace.Wait(l.ctx) != nil {
			return
		}
	}
}

func (l *link) fulfil(ctx context.Context, method string, params jsontext.Value) Message {
	if method == "ping" {
		return success(object{})
	}
	defer l.carried.Add(-int64(len(params)))
	if l.carried.Add(int64(len(params))) > MaxMessage {
		return Failure(codeRefused, "caisson: a server's open requests have at most 16MiB in all")
	}
	l.asking.Add(1)
	defer l.asking.Add(-1)
	defer func() { l.answeredAt.Store(new(time.Now())) }()
	return l.answer(ctx, method, params)
}

// greet tries the handshake first, which nearly every server knows, and some end on anything else.
func (l *link) greet(ctx context.Context, said hello) error {
	l.said = said
	response, err := l.call(ctx, "initialize", encode(said))
	if err == nil && response.Error != nil {
		l.said.Version = Sessionless
		if found, err := l.call(ctx, "server/discover", encode(l.stamp(object{}))); err == nil && found.Error == nil {
			response, l.info = found, Field(found.Result, "_meta", metaServer)
		}
	}
	if err != nil {
		return err
	}
	if response.Error != nil {
		return fmt.Errorf("it refused to start a session: %.500s", Text(response.Error, "message"))
	}
	result := objectOf(response.Result)
	if l.offers, l.instructions = objectOf(result["capabilities"]), result["instructions"]; l.isSessionless() {
		return nil
	}
	if version := text(result["protocolVersion"]); !slices.Contains(Versions, version) {
		return fmt.Errorf("it speaks the revision %.40q of MCP, which Caisson does not", version)
	}
	l.info = result["serverInfo"]
	l.notify("notifications/initialized", nil)
	// Many add tools when they hear that, and have done so by the time that they answer this.
	_, err = l.call(ctx, "ping", nil)
	return err
}

func (l *link) isSessionless() bool { return l.said.Version == Sessionless }

// stamp makes a request's _meta fit the server's revision, whichever the client's is.
func (l *link) stamp(params object) object {
	if params["_meta"] == nil && !l.isSessionless() {
		return params
	}
	params, meta := maps.Clone(params), objectOf(params["_meta"])
	for _, key := range []string{metaVersion, metaCapabilities, metaClient, metaLogLevel} {
		delete(meta, key)
	}
	if l.isSessionless() {
		meta[metaVersion], meta[metaCapabilities], meta[metaClient] = encode(Sessionless), encode(l.said.Capabilities), l.said.Client
		if level := l.logLevel.Load(); level != nil {
			meta[metaLogLevel] = encode(*level)
		}
	}
	if params["_meta"] = encode(meta); len(meta) == 0 {
		delete(params, "_meta")
	}
	return params
}

// request makes a call, which fails if the server is silent about it for too long. It never returns a request
// for input, whatever the server's revision, since that would take one to the client past the rules.
func (l *link) request(ctx context.Context, method string, params object) (Message, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var timer *time.Timer
	timer = time.AfterFunc(math.MaxInt64, func() { // it is started once the variable is set
		if ctx.Err() != nil {
			return
		}
		if left := l.timeLeft(); left > 0 || method == "tasks/result" {
			timer.Reset(max(left, l.timeout/4))
			return
		}
		cancel(fmt.Errorf("it did not answer within %s", policy.FormatDuration(l.timeout)))
		l.doubt(min(l.timeout, lastChance))
	})
	timer.Reset(l.timeout)
	defer timer.Stop()
	if token := Field(params["_meta"], "progressToken"); token != nil {
		l.progress.Store(Key(token), func() { timer.Reset(l.timeout) })
		defer l.progress.Delete(Key(token))
	}
	params = l.stamp(params)
	for range maxRoundTrips {
		response, err := l.call(ctx, method, encode(params))
		if errors.Is(err, errCancelled) {
			l.doubt(l.timeout) // a client that gives up first must not hide a hang
		}
		if err != nil || response.Error != nil {
			return response, err
		}
		result := objectOf(response.Result)
		if text(result["resultType"]) != "input_required" && result["inputRequests"] == nil {
			return response, nil
		}
		inputs := object{}
		for name, asked := range objectOf(result["inputRequests"]) {
			given := l.fulfil(ctx, Text(asked, "method"), Field(asked, "params"))
			if inputs[name] = given.Result; given.Error != nil {
				return given, nil
			}
		}
		params = maps.Clone(params)
		if params["inputResponses"], params["requestState"] = encode(inputs), result["requestState"]; result["requestState"] == nil {
			delete(params, "requestState")
		}
	}
	return Message{}, fmt.Errorf("it asked for input %d times in one call", maxRoundTrips)
}

// timeLeft does not count the time that a server has waited for the client, or for a person.
func (l *link) timeLeft() time.Duration {
	if l.asking.Load() > 0 {
		return l.timeout
	}
	if at := l.answeredAt.Load(); at != nil {
		return l.timeout - time.Since(*at)
	}
	return 0
}

func (l *link) doubt(patience time.Duration) {
	select {
	case l.suspect <- patience:
	default:
	}
}

// watch returns when the link has ended, and ends it if the server hangs. One that is busy with a call may not answer
// a ping, so the call's own timeout comes first.
func (l *link) watch() {
	for {
		patience := l.timeout
		select {
		case patience = <-l.suspect:
		case <-time.After(idleCheck):
		case <-l.ctx.Done():
			return
		}
		method := "ping"
		if l.isSessionless() {
			method = "server/discover"
		}
		before := l.heard.Load()
		ctx, cancel := context.WithTimeout(l.ctx, patience)
		_, err := l.call(ctx, method, encode(l.stamp(object{})))
		if cancel(); err != nil && l.heard.Load() == before && l.timeLeft() <= 0 {
			l.end(errHung)
		}
	}
}

// progressed reports whether a token is that of an open call, which then gets its time anew.
func (l *link) progressed(token jsontext.Value) bool {
	extend, open := l.progress.Load(Key(token))
	if open {
		extend.(func())()
		l.heard.Add(1)
	}
	return open
}

// list returns every page of a list, within bounds.
func (l *link) list(ctx context.Context, kind listKind) (items []jsontext.Value, _ error) {
	const maxPages, maxItems = 1000, 20_000
	if l.offers[kind.capability] == nil {
		return nil, nil
	}
	params, size := object{}, 0
	for range maxPages {
		response, err := l.request(ctx, kind.method, params)
		if err != nil || string(Field(response.Error, "code")) == fmt.Sprint(codeNoMethod) {
			return nil, err
		}
		if response.Error != nil {
			return nil, fmt.Errorf("it refused %s", kind.method)
		}
		page := objectOf(response.Result)
		items = append(items, itemsOf(page[kind.field])...)
		if size += len(response.Result); size > MaxMessage || len(items) > maxItems {
			break
		}
		if params["cursor"] = page["nextCursor"]; text(page["nextCursor"]) == "" {
			return items, nil
		}
	}
	return nil, fmt.Errorf("its %s have more than %d pages, %d items or 16MiB", kind.field, maxPages, maxItems)
}

// listKind is one of the four lists.
type listKind struct{ method, capability, field, key string }

var (
	toolList     = listKind{"tools/list", "tools", "tools", "name"}
	promptList   = listKind{"prompts/list", "prompts", "prompts", "name"}
	resourceList = listKind{"resources/list", "resources", "resources", "uri"}
	templateList = listKind{"resources/templates/list", "resources", "resourceTemplates", "uriTemplate"}
)
