package sieve

import (
	"cmp"
	"hash/maphash"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/trace"
)

const (
	// groupDepth parts a project's node_modules from its sources, and ~/.ssh from ~/.cache.
	groupDepth   = 4
	maxGroupName = 256
)

// topFolders each have lanes of their own. The list is fixed, or a guest could make any number.
var topFolders = []string{"bin", "boot", "dev", "etc", "home", "lib", "mnt", "opt", "proc", "root", "run", "sbin", "srv", "sys", "tmp", "usr", "var"}

// lane is the events that share a budget.
type lane struct {
	kind            trace.Kind
	top             int
	failed, byAgent bool
}

// group is the events that a summary counts together: a folder's, a program's, an address's or a call's.
type group struct {
	lane
	name string
}

func groupOf(event trace.Event) group {
	g := group{lane{kind: event.Kind, failed: event.Errno != 0, byAgent: event.PID == trace.AgentPID}, event.Path}
	switch event.Kind {
	case trace.Open, trace.Change:
		top, _, _ := strings.Cut(strings.TrimPrefix(event.Path, "/"), "/")
		g.top, g.name = slices.Index(topFolders, top), FolderOf(event.Path)
	case trace.Mount, trace.Watched, trace.Syscall:
		g.name = event.Call
	case trace.Exec, trace.Connect, trace.Kinds:
	}
	if len(g.name) > maxGroupName {
		g.name = strings.ToValidUTF8(g.name[:maxGroupName], "")
	}
	g.name = strings.Clone(g.name) // it must not keep the whole message
	return g
}

// FolderOf returns the folder that a file is counted under. A hidden file near the top is
// counted by itself, since it is likely to be configuration.
func FolderOf(file string) string {
	rest, absolute := strings.CutPrefix(file, "/")
	parts := strings.SplitN(rest, "/", groupDepth+1)
	if len(parts) > groupDepth || !strings.HasPrefix(parts[len(parts)-1], ".") {
		parts = parts[:len(parts)-1]
	}
	if absolute {
		return "/" + path.Join(parts...)
	}
	return path.Join(parts...)
}

// repeat stands for what an event did. The seed is random, so a guest cannot make two look alike.
type repeat uint64

var seed = maphash.MakeSeed()

// repeatOf reports whether the event says nothing new when it comes again.
func repeatOf(event trace.Event) (repeat, bool) {
	if event.Kind != trace.Open && event.Kind != trace.Change && event.Kind != trace.Connect {
		return 0, false
	}
	return repeat(maphash.Comparable(seed, struct {
		errno                     uint16
		byAgent                   bool
		process, call, path, from string
	}{event.Errno, event.PID == trace.AgentPID, event.Process, event.Call, event.Path, event.From})), true
}

func describe(event trace.Event) (action string, details map[string]any) {
	details = map[string]any{"pid": int(event.PID), "uid": int(event.UID), "process": event.Process}
	text := func(key, value string) {
		if value != "" {
			details[key] = value
		}
	}
	flag := func(key string, set bool) {
		if set {
			details[key] = true
		}
	}
	if event.Errno != 0 {
		// The rest are the kernel's own, for a call that a signal has interrupted.
		details["error"] = cmp.Or(unix.ErrnoName(unix.Errno(event.Errno)), "EINTR")
	}
	flag("agent", event.PID == trace.AgentPID)
	flag("cut", event.Cut)
	action = "trace." + event.Kind.String()
	switch event.Kind {
	case trace.Exec:
		details["path"], details["argv"], details["cwd"], details["parent"] = event.Path, event.Args, event.From, int(event.Parent)
	case trace.Open:
		details["path"] = event.Path
	case trace.Change:
		details["op"], details["path"] = event.Call, event.Path
		text("from", event.From)
	case trace.Connect:
		details["address"] = event.Path
	case trace.Mount:
		details["call"] = event.Call
		text("path", event.Path)
		text("from", event.From)
		text("type", event.Type)
	case trace.Watched, trace.Syscall, trace.Kinds:
		action, details["call"], details["args"] = "trace.syscall", event.Call, event.Args
		flag("watched", event.Kind == trace.Watched)
	}
	return action, details
}
