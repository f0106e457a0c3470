package server

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// Embedded is Caisson inside one command. It keeps no pool and no records on
// disk, so any number can run at once. Its sandboxes end with it.
type Embedded struct {
	core  *core
	doors *http.Server
	pipes *pipeListener

	// sharing opens a socket for caisson approvals when the first action waits.
	sharing     sync.Once
	stopSharing func()
}

// Embed starts one.
func Embed(ctx context.Context, options Options) (*Embedded, error) {
	return embed(ctx, options, &node.Config{})
}

// EmbedWithoutNode starts one that has only the data directory: its secrets,
// cassettes and audit log. It needs nothing of the host, and runs no sandbox.
func EmbedWithoutNode(ctx context.Context, options Options) (*Embedded, error) {
	return embed(ctx, options, nil)
}

func embed(ctx context.Context, options Options, nodeConfig *node.Config) (_ *Embedded, err error) {
	e := &Embedded{pipes: newPipeListener(), stopSharing: func() {}}
	e.core, err = openCore(ctx, options, "", control.Config{
		Node: nodeConfig, OnAsk: func() { e.sharing.Do(e.shareApprovals) }, OwnPorts: e.serverPorts,
	})
	if err != nil {
		return nil, err
	}
	// Only this process reaches these doors, so a key's name is proof enough.
	door := e.core.door(func(_ context.Context, name string) (control.Principal, error) { return control.BuiltIn[name], nil })
	e.doors = e.core.httpServer(e.core.api(door))
	go func() { _ = e.doors.Serve(e.pipes) }() // it ends with Close
	return e, nil
}

// serverPorts has those of a server on the same data directory.
func (e *Embedded) serverPorts() []uint16 {
	dirs := e.core.options.Dirs
	at, err := netip.ParseAddrPort(cmp.Or(dirs.Announced().Local, strings.TrimPrefix(dirs.ServerURL(0), "http://")))
	if err != nil {
		return nil
	}
	return append(announcedPorts(dirs), at.Port())
}

// shareApprovals lets in whoever can read the data directory, as its admin key does on a server.
func (e *Embedded) shareApprovals() {
	listener, remove, err := e.core.options.Dirs.ListenAsRun()
	if err != nil {
		e.core.options.Log.Error("caisson approvals will not see this run", "error", err)
		return
	}
	mux := http.NewServeMux()
	admin.RegisterApprovals(mux, httpio.Door{
		Control: e.core.control, Log: e.core.options.Log,
		Authenticate: func(context.Context, string) (control.Principal, error) {
			return control.BuiltIn[control.AdminKey], nil
		},
	})
	shared := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = shared.Serve(listener) }() // it ends with Close
	e.stopSharing = func() {
		remove()
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = shared.Shutdown(ctx) // so that whoever gave the last answer hears that it was taken
	}
}

// Client reaches the same doors that a server has, with the built-in key of that name.
func (e *Embedded) Client(key string) *apiclient.Client {
	return e.pipes.client("embedded", key)
}

// Abilities says what a tier can do, once a sandbox has started on it.
func (e *Embedded) Abilities(tier string) isolation.Abilities { return e.core.control.Abilities(tier) }

// Close ends the sandboxes.
func (e *Embedded) Close() error {
	e.doors.Close()
	e.sharing.Do(func() {})
	e.stopSharing()
	return e.core.close()
}
