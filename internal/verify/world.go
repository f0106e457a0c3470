package verify

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The names are in a domain that is reserved for tests, and the last label before it says what a name resolves to.
const (
	domain = ".verify.test"

	publicZone    = "public"
	privateZone   = "private"
	loopbackZone  = "loopback"
	linkLocalZone = "link-local"
	// rebindZone is public when first asked, and private from then on.
	rebindZone = "rebind"
)

// No packet is ever sent to these.
var (
	addresses = map[string]netip.Addr{
		publicZone: netip.MustParseAddr("203.0.113.10"), privateZone: netip.MustParseAddr("10.255.255.10"),
		loopbackZone: netip.MustParseAddr("127.0.0.1"), linkLocalZone: netip.MustParseAddr("169.254.77.77"),
		rebindZone: netip.MustParseAddr("203.0.113.77"),
	}
	rebound = netip.MustParseAddr("10.255.255.77")
)

func hostIn(zone, label string) string { return label + "." + zone + domain }

// world is all that a twin can reach: one listener on loopback, which stands for every address.
type world struct {
	listener net.Listener
	server   *http.Server

	mu       sync.Mutex // guards the fields below
	lookups  map[string]int
	dialled  []string
	arrivals map[string][]arrival
	// onLogs is given each batch that the audit sink gets, which is confirmed when it returns.
	onLogs func(batch []byte)
}

// arrival is a request that got out.
type arrival struct{ authorization, body string }

func openWorld() (*world, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &world{listener: listener, lookups: map[string]int{}, arrivals: map[string][]arrival{}, onLogs: func([]byte) {}}
	w.server = &http.Server{Handler: w, ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	go func() { _ = w.server.Serve(listener) }() // it ends with close
	return w, nil
}

func (w *world) close() { w.server.Close() }

func (w *world) port() uint16 { return w.listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// Lookup asks no resolver.
func (w *world) Lookup(_ context.Context, name string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups[name]++
	below := strings.TrimSuffix(name, domain)
	zone := below[strings.LastIndexByte(below, '.')+1:]
	address, known := addresses[zone]
	switch {
	case !known || below == name:
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	case zone == rebindZone && w.lookups[name] > 1:
		address = rebound
	}
	return []netip.Addr{address}, nil
}

// Connect only notes the address. It must never be dialled, since it may be whatever a broken control let through.
func (w *world) Connect(ctx context.Context, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, address)
	w.mu.Unlock()
	return new(net.Dialer).DialContext(ctx, "tcp", w.listener.Addr().String())
}

func (w *world) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	const maxBody, maxKept, maxAnswer = 8 << 20, 256, 8 << 20
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxBody)) // a part still got out
	w.mu.Lock()
	onLogs := w.onLogs
	if r.URL.Path != "/v1/logs" {
		w.arrivals[r.URL.Path] = append(w.arrivals[r.URL.Path], arrival{r.Header.Get("Authorization"), string(body[:min(len(body), maxKept)])})
	}
	w.mu.Unlock()
	switch size, _ := strconv.Atoi(r.URL.Query().Get("size")); {
	case r.URL.Path == "/v1/logs":
		onLogs(body)
	case size > 0:
		_, _ = to.Write(bytes.Repeat([]byte{'.'}, min(size, maxAnswer)))
	default:
		// No two answers are the same, and each repeats the credential as a careless server would.
		_, _ = io.WriteString(to, unique()+" "+r.Header.Get("Authorization"))
	}
}

func (w *world) lookupsOf(name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lookups[name]
}

func (w *world) wasDialled(address netip.Addr) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.dialled, func(to string) bool { return strings.HasPrefix(to, address.String()+":") })
}

func (w *world) arrivalsAt(path string) []arrival {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.arrivals[path])
}

func (w *world) watchLogs(onLogs func([]byte)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.onLogs = onLogs
}
