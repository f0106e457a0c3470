package report

import (
	"cmp"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
)

const maxUploads = 100_000

// fileKinds are those of the items whose subject is a file that the guest changed.
var fileKinds = []string{"write", "rename", "remove", "mkdir", "link", "symlink", "truncate", "chmod", "chown", "mknod"}

// refusals are the errors that say no. The others are how programs find their way.
var refusals = []string{"EACCES", "EPERM", "EROFS", "ENOSPC", "EDQUOT"}

// addFileCall takes what a caller changed through the API, which every tier shows.
func (b *Builder) addFileCall(verb string, e event) {
	if !slices.Contains([]string{"write", "mkdir", "move", "remove"}, verb) {
		return
	}
	for _, name := range []string{e.text("path"), e.text("to")} {
		if len(b.uploads) < maxUploads {
			b.uploads[shorten(path.Base(name))] = true
		}
	}
	name, moved := e.text("path"), ""
	if verb == "move" {
		name, moved = e.text("to"), "from "+name
	}
	item := e.item("api "+verb, name, moved)
	if !path.IsAbs(name) {
		item.Subject = path.Join("~", strings.TrimPrefix(name, "~"))
	}
	b.report.Changed.addFile(item)
}

func (b *Builder) addTrace(verb string, e event) {
	r, failure, by := &b.report, e.text("error"), "by "+e.text("process")
	isRefusal := slices.Contains(refusals, failure)
	switch {
	case verb == "summary":
		b.addSummary(e)
	case verb == "dropped":
		b.unseen[e.text("reason")] += e.number("count")
	case verb == "mount":
		item := e.item("mount", join(" ", e.text("call"), e.text("type"), e.text("from"), e.text("path")), failure, by)
		b.callsOrRefused(failure).add(item)
	case verb == "syscall" && e.details["watched"] == true:
		b.callsOrRefused(failure).add(e.item("watched", e.text("call"), failure, by))
	case e.details["startup"] == true:
		b.unseen[startupCalls]++
	case verb == "syscall":
		r.Calls.add(e.item("call", e.text("call")))
	case verb == "exec" && failure != "":
		r.Refused.add(e.item("program", e.text("path"), failure, by))
	case verb == "exec":
		r.Programs.add(e.item("program", e.text("path"), quoted(e.list("argv"))))
	case verb == "connect":
		// The gateway has the rest, by name.
		if e.details["agent"] != true && isInside(e.text("address")) {
			r.Connections.add(e.item("inside", e.text("address"), failure, by))
		}
	case isRefusal && strings.Contains(e.text("path"), "/__pycache__"):
		r.Refused.add(e.item("write", "Python's cache of bytecode", failure))
	case isRefusal:
		r.Refused.addFile(e.item(cmp.Or(e.text("op"), "write"), e.text("path"), failure, by))
	case failure == "":
		b.addChange(e, by)
	}
}

func (b *Builder) callsOrRefused(failure string) *Section {
	if failure != "" {
		return &b.report.Refused
	}
	return &b.report.Calls
}

func (b *Builder) addChange(e event, by string) {
	op, from := cmp.Or(e.text("op"), "write"), e.text("from")
	if e.details["agent"] == true {
		// The caller's own call is listed. What is left is settings, and where a link has led the agent.
		if op == "mkdir" || op == "chown" || op == "chmod" || b.uploads[shorten(path.Base(e.text("path")))] {
			return
		}
		by = "by the guest agent"
	}
	if from != "" && op == "rename" {
		from = "from " + from
	} else if from != "" {
		from = "to " + from
	}
	b.report.Changed.addFile(e.item(op, e.text("path"), from, by))
}

func isInside(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err != nil || parsed.Addr().IsLoopback() || parsed.Addr().IsUnspecified()
}

func (b *Builder) addSummary(e event) {
	r, groups := &b.report, e.inner("groups")
	if of := e.text("of"); e.details["agent"] == true && (of == "open" || of == "change" || of == "connect") {
		return // the caller's own calls are listed
	}
	b.unseen[countedCalls] += e.number("count")
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		counted := func(kind string) Item {
			item := e.item(kind, cmp.Or(name, "others"))
			item.Count = groups.number(name)
			return item
		}
		switch of, failed := e.text("of"), e.details["failed"] == true; {
		case (of == "open" || of == "change") && failed:
			r.Refused.addFile(counted(folderKind))
		case of == "open" || of == "change":
			r.Changed.addFile(counted(folderKind))
		case of == "exec" && failed:
			r.Refused.add(counted("program"))
		case of == "exec":
			r.Programs.add(counted("program"))
		case of == "connect" && isInside(name):
			r.Connections.add(counted("inside"))
		case (of == "mount" || of == "watched") && failed:
			r.Refused.add(counted(of))
		case of == "mount" || of == "watched":
			r.Calls.add(counted(of))
		case of == "syscall":
			r.Calls.add(counted("call"))
		}
	}
}
