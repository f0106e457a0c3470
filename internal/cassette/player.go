package cassette

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// maxNormalised is the largest request whose volatile parts are ignored. A larger one must match exactly.
const maxNormalised = 16 * policy.MiB

// These bound the text that is kept of one request, and of all.
const maxKept, maxAllKept = 1 << 20, 64 << 20

// Player answers a guest's requests from a cassette.
type Player struct {
	Header Header
	// History is the steps, in order.
	History []Entry

	dir      string
	lock     *os.File
	scrubber scrubber
	hosts    map[netaddr.Host]bool
	all      []*take
	// byCanonical lists the takes that a request can stand for, oldest first.
	byCanonical map[[sha256.Size]byte][]*take

	// keepable is what is left of maxAllKept.
	keepable int
	reading  chan struct{}

	mu sync.Mutex // guards each take's used
}

type take struct {
	*Exchange
	// canonical is only its start, to show a near miss by.
	canonical string
	exact     [sha256.Size]byte
	used      bool
}

// Play opens a cassette. env is that of the sandbox, whose credentials were left out of it.
func (l Library) Play(name string, env map[string]string) (*Player, error) {
	lock, err := l.lock(name, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	entries, err := readEntries(lock.Name(), name)
	if err != nil {
		lock.Close()
		return nil, err
	}
	p := &Player{
		Header: *entries[0].Header, dir: lock.Name(), lock: lock, reading: make(chan struct{}, 4), keepable: maxAllKept,
		hosts: map[netaddr.Host]bool{}, byCanonical: map[[sha256.Size]byte][]*take{},
	}
	p.scrubber.env(env)
	for _, entry := range entries {
		if entry.Step != "" {
			p.History = append(p.History, entry)
		}
		if entry.Exchange != nil {
			p.add(entry.Exchange)
		}
	}
	return p, nil
}

func (p *Player) add(exchange *Exchange) {
	request := exchange.Request
	if blob, err := request.Body.open(p.dir); err == nil {
		if request.Body.Blob != "" {
			request.Body, _ = p.readBody(blob) // one that cannot be read matches nothing
		}
		blob.Close()
	}
	canonical := request.canonical()
	key, kept := sha256.Sum256([]byte(canonical)), min(len(canonical), maxKept, max(p.keepable, 256))
	t := &take{Exchange: exchange, canonical: strings.Clone(canonical[:kept]), exact: sha256.Sum256([]byte(request.exact()))}
	p.all, p.byCanonical[key], p.keepable = append(p.all, t), append(p.byCanonical[key], t), p.keepable-kept
	if at, err := url.Parse(request.URL); err == nil {
		to, _ := netaddr.ParseEndpoint(at.Host, 1)
		p.hosts[to.Host] = true
	}
}

// readBody returns a request's body as it is compared: scrubbed, or if it is very large by its digest.
func (p *Player) readBody(from io.Reader) (Body, error) {
	from = p.scrubber.current().Reader(from)
	start, err := io.ReadAll(io.LimitReader(from, int64(maxNormalised)+1))
	if err != nil || len(start) <= int(maxNormalised) {
		return Body{Bytes: []byte(p.scrubber.text(string(start)))}, err
	}
	sum := sha256.New()
	sum.Write(start)
	_, err = io.Copy(sum, from)
	return Body{Blob: fmt.Sprintf("%x", sum.Sum(nil))}, err
}

// Close frees the cassette.
func (p *Player) Close() error { return p.lock.Close() }

// Offline implements egress.Tape.
func (p *Player) Offline(host netaddr.Host) (offline, known bool) { return true, p.hosts[host] }

// Exchange implements egress.Tape. It sends nothing.
func (p *Player) Exchange(request *http.Request, _ func(*http.Request) *http.Response) (*http.Response, error) {
	asked := Request{Method: request.Method, Header: p.scrubber.header(request.Header), URL: p.scrubber.url(request.URL)}
	if request.Body != nil {
		// Few at a time, so that a guest cannot have many large bodies in memory.
		select {
		case p.reading <- struct{}{}:
			defer func() { <-p.reading }()
		case <-request.Context().Done():
			return nil, errors.New("the client left")
		}
		var err error
		if asked.Body, err = p.readBody(request.Body); err != nil {
			return nil, errors.New("its body did not arrive whole")
		}
	}
	t, err := p.find(asked)
	if err != nil {
		return nil, err
	}
	recorded := t.Response
	if recorded.Status < 200 || recorded.Status > 599 {
		return nil, fmt.Errorf("its recorded answer has status %d, and what follows that is not recorded", recorded.Status)
	}
	body, err := recorded.Body.open(p.dir)
	if err != nil {
		return nil, err
	}
	response := &http.Response{
		StatusCode: recorded.Status, Request: request, ContentLength: -1, Body: body,
		Header: recorded.Header.Clone(), Trailer: recorded.Trailer.Clone(),
	}
	if response.Header == nil {
		response.Header = http.Header{}
	}
	if recorded.Cut {
		response.Body = readCloser{io.MultiReader(body, cutShort{}), body}
	} else if recorded.Body.Blob == "" && request.Method != http.MethodHead && response.Header.Get("Content-Length") != "" {
		response.Header.Set("Content-Length", fmt.Sprint(len(recorded.Body.inline()))) // a person may have edited it
	}
	return response, nil
}

type cutShort struct{}

func (cutShort) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }

// find uses each take once, in order, and prefers one that is exactly the same.
// A read may then be repeated, since how often a client polls depends on timing.
func (p *Player) find(asked Request) (*take, error) {
	canonical, exact := asked.canonical(), sha256.Sum256([]byte(asked.exact()))
	takes := p.byCanonical[sha256.Sum256([]byte(canonical))]
	p.mu.Lock()
	defer p.mu.Unlock()
	var unused, same, last *take
	for _, t := range takes {
		if t.exact == exact {
			last = t
		}
		if !t.used {
			if unused = cmp.Or(unused, t); t.exact == exact {
				same = cmp.Or(same, t)
			}
		}
	}
	switch isRead := asked.Method == http.MethodGet || asked.Method == http.MethodHead; {
	case same != nil || unused != nil && (last == nil || !isRead):
		t := cmp.Or(same, unused)
		t.used = true
		return t, nil
	case takes != nil && isRead:
		return cmp.Or(last, takes[len(takes)-1]), nil
	case takes != nil:
		return nil, fmt.Errorf("the recording has this request %d times, and all have been played", len(takes))
	}
	return nil, errors.New("the recording has no such request. The nearest differs like this:\n" + p.nearest(canonical[:min(len(canonical), maxKept)]))
}

func (p *Player) nearest(canonical string) string {
	lines := map[string]bool{}
	for line := range strings.Lines(canonical) {
		lines[line] = true
	}
	firstLine, _, _ := strings.Cut(canonical, "\n")
	var best string
	var bestScore int
	for _, t := range p.all {
		if score := likeness(lines, firstLine+"\n", t.canonical); best == "" || score > bestScore {
			best, bestScore = t.canonical, score
		}
	}
	return Difference("recorded", "asked", best, canonical)
}

// Learn takes the variables of a command or a cell, whose credentials the recording left out too.
// A nil Player learns nothing.
func (p *Player) Learn(env map[string]string) {
	if p != nil {
		p.scrubber.env(env)
	}
}

// StandIns returns recorded variables with a made-up value for each credential.
// A shell would take the asterisks that mask one for a pattern of file names.
func (p *Player) StandIns(env map[string]string) map[string]string {
	env = maps.Clone(env)
	for name, value := range env {
		if secretName.MatchString(name) && len(value) >= minSecret && strings.Trim(value, "*") == "" {
			madeUp := fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
			env[name] = strings.Repeat(madeUp, 1+len(value)/len(madeUp))[:len(value)]
		}
	}
	p.Learn(env)
	return env
}

// Upload opens the content of a step that has one.
func (p *Player) Upload(entry Entry) (io.ReadCloser, error) {
	return cmp.Or(entry.Upload, new(Body)).open(p.dir)
}

// Transcript collects the output of a step that is run again.
func (p *Player) Transcript() *Transcript { return &Transcript{scrubber: &p.scrubber} }
