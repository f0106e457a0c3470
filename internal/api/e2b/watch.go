package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// WatchRequest is the message of a WatchDir or a CreateWatcher.
type WatchRequest struct {
	Path               string `json:"path"`
	Recursive          bool   `json:"recursive,omitempty"`
	IncludeEntry       bool   `json:"includeEntry,omitempty"`
	AllowNetworkMounts bool   `json:"allowNetworkMounts,omitempty"`
}

// WatchEvent is one frame of a WatchDir; one field is set.
type WatchEvent struct {
	Start      *empty     `json:"start,omitempty"`
	Filesystem *FileEvent `json:"filesystem,omitempty"`
	Keepalive  *empty     `json:"keepalive,omitempty"`
}

// FileEvent is one change. Its Type is EVENT_TYPE_ and CREATE, WRITE, REMOVE, RENAME or CHMOD.
type FileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *Entry `json:"entry,omitempty"`
}

type watcherName struct {
	ID string `json:"watcherId"`
}

func (request WatchRequest) watch(r *http.Request) wire.Watch {
	return wire.Watch{
		Path:      wire.Path{Path: request.Path, User: userOf(r)},
		Recursive: request.Recursive, Describe: request.IncludeEntry, AllowShared: request.AllowNetworkMounts,
	}
}

func fileEventOf(change wire.Change) *FileEvent {
	event := &FileEvent{Name: change.Name, Type: "EVENT_TYPE_" + strings.ToUpper(string(change.Type))}
	if change.Entry != nil {
		event.Entry = new(entryOf(*change.Entry))
	}
	return event
}

func (d door) registerWatches(mux *http.ServeMux) {
	for method, handler := range map[string]http.Handler{
		"WatchDir": d.inSandbox(d.writeStreamError, d.watchDir),
		"CreateWatcher": unary(d, func(r *http.Request, guest *control.Guest, request WatchRequest) (any, error) {
			id, err := guest.CreateWatcher(r.Context(), request.watch(r))
			return watcherName{id}, err
		}),
		"GetWatcherEvents": unary(d, func(r *http.Request, guest *control.Guest, watcher watcherName) (any, error) {
			changes, err := guest.PollWatcher(r.Context(), watcher.ID)
			events := make([]*FileEvent, len(changes))
			for i, change := range changes {
				events[i] = fileEventOf(change)
			}
			return map[string]any{"events": events}, err
		}),
		"RemoveWatcher": unary(d, func(r *http.Request, guest *control.Guest, watcher watcherName) (any, error) {
			return empty{}, guest.RemoveWatcher(r.Context(), watcher.ID)
		}),
	} {
		mux.Handle("POST "+FilesystemService+method, handler)
	}
}

func (d door) watchDir(w http.ResponseWriter, r *http.Request, guest *control.Guest) error {
	var request WatchRequest
	if err := readOnlyMessage(w, r, &request); err != nil {
		return err
	}
	timeout, err := timeoutOf(r)
	if err != nil {
		return err
	}
	ctx := r.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var started atomic.Bool
	stream := newResponseStream(w, StreamContentType, keepaliveOf(r), func() []byte {
		if !started.Load() {
			return nil // clients take nothing before the start
		}
		return Frame(0, WatchEvent{Keepalive: &empty{}})
	})
	err = guest.WatchDir(ctx, request.watch(r), func() error {
		defer started.Store(true)
		return stream.write(Frame(0, WatchEvent{Start: &empty{}}))
	}, func(change wire.Change) error {
		return stream.write(Frame(0, WatchEvent{Filesystem: fileEventOf(change)}))
	})
	err = cmp.Or(err, fault.New(fault.Guest, "the sandbox's guest agent ended the watch"))
	var failure *ConnectError
	switch begun := stream.stop(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		failure = &ConnectError{Code: "deadline_exceeded", Message: "the watch reached its timeout"}
	case !begun:
		return err
	default:
		failure = d.connectError(r, err)
	}
	w.Header().Set("Content-Type", StreamContentType)
	_, _ = w.Write(endFrame(failure)) // the client has gone
	return nil
}
