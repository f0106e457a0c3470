package workspace

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/configpath"
)

// maxSteps is how many names a link may take to resolve. One that takes more counts as leaving.
const maxSteps = 128

const (
	leavesTree   = "a link that leaves the tree"
	embeddedRepo = "part of a git repository inside the tree, whose settings git would obey there"
)

// tree is all that a branch would have, its submodules' files included.
type tree struct {
	paths []string
	// links has the target of each.
	links map[string]string
	// changed has the paths that were added, changed or removed.
	changed map[string]bool
	// named has the files that configuration runs or imports, with the reason for which that is held.
	named map[string]string
	// unseen says of each binary change whether a person should have been able to read it.
	unseen map[string]bool
}

// follow resolves a link as the kernel would. It also returns the changed paths on its way, its own included.
func (t tree) follow(link string) (target string, changed []string, inside bool) {
	at, ahead := parentOf(link), []string{path.Base(link)}
	for steps := 0; len(ahead) > 0; steps++ {
		name := ahead[0]
		if ahead = ahead[1:]; steps > maxSteps || len(at) > maxPath || name == ".." && at == "" || leadsIntoGit(name) {
			return "", changed, false
		}
		switch name {
		case "", ".":
			continue
		case "..":
			at = parentOf(at)
			continue
		}
		next := strings.TrimPrefix(at+"/"+name, "/")
		if t.changed[next] {
			changed = append(changed, next)
		}
		switch to, isLink := t.links[next]; {
		case !isLink:
			at = next
		case path.IsAbs(to) || len(ahead) > maxSteps:
			return "", changed, false
		default:
			ahead = append(strings.Split(to, "/"), ahead...)
		}
	}
	return at, changed, true
}

func parentOf(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func reasonOf(kind configpath.Kind) string { return string(kind) + " configuration" }

func configAt(name string) string {
	if kind, is := configpath.Classify(plainly(name)); is {
		return reasonOf(kind)
	}
	return ""
}

// configThrough is for a link, which may also stand for a folder on the way to configuration, as .github is.
func configThrough(link string) string {
	if reason := configAt(link); reason != "" {
		return reason
	}
	name := path.Base(plainly(link))
	for _, group := range configpath.Groups {
		for _, known := range group.Paths {
			if known[0] == '.' && strings.Contains("/"+known, "/"+name+"/") {
				return reasonOf(group.Kind)
			}
		}
	}
	return ""
}

// holds returns why each of the changes that need a person does. The hook paths count as configuration.
func (t tree) holds(hookPaths []string) map[string]string {
	held := map[string]string{}
	// obeyed has the files and folders that are configuration by where they are, or by what links to them.
	obeyed := t.embeddedRepositories()
	maps.Copy(obeyed, t.named)
	for _, name := range t.paths {
		// A skill's scripts and references are as much a part of it.
		if dir := parentOf(name); dir != "" && strings.EqualFold(path.Base(name), "SKILL.md") {
			obeyed[dir] = reasonOf(configpath.Agent)
		}
	}
	for _, name := range hookPaths {
		obeyed[strings.TrimSuffix(name, ".")] = reasonOf(configpath.Hook)
	}
	links, done := slices.Sorted(maps.Keys(t.links)), map[string]bool{}
	var pending []string
	obey := func(link, reason string) {
		if done[link] {
			return
		}
		done[link] = true
		target, changed, inside := t.follow(link)
		for _, name := range changed {
			held[name] = reason
		}
		if inside && obeyed[target] == "" {
			obeyed[target], pending = reason, append(pending, target)
		}
	}
	pending = slices.Sorted(maps.Keys(obeyed))
	for _, name := range hookPaths {
		for above := parentOf(name); above != ""; above = parentOf(above) {
			if _, isLink := t.links[above]; isLink {
				obey(above, reasonOf(configpath.Hook))
			}
		}
	}
	for _, link := range links {
		if reason := configThrough(link); reason != "" {
			obey(link, reason)
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		place := pending[0]
		if _, isLink := t.links[place]; isLink {
			obey(place, obeyed[place])
		}
		below := strings.TrimPrefix(place+"/", "/")
		for i, _ := slices.BinarySearch(links, below); i < len(links) && strings.HasPrefix(links[i], below); i++ {
			obey(links[i], obeyed[place])
		}
	}

	for name := range t.changed {
		reason := configAt(name)
		for above, more := name, true; reason == "" && more; above, more = parentOf(above), above != "" {
			reason = obeyed[above]
		}
		if reason != "" {
			held[name] = reason
		} else if t.unseen[name] {
			held[name] = unseenCode
		}
	}
	for _, link := range links {
		if _, changed, inside := t.follow(link); !inside {
			for _, name := range changed {
				held[name] = leavesTree
			}
		}
	}
	return held
}

// embeddedRepositories finds the folders that git would take for a repository although none is named .git.
func (t tree) embeddedRepositories() map[string]string {
	found, sorted := map[string]string{}, slices.Sorted(slices.Values(t.paths))
	has := func(prefix string) bool {
		i, _ := slices.BinarySearch(sorted, prefix)
		return i < len(sorted) && strings.HasPrefix(sorted[i], prefix)
	}
	for _, name := range t.paths {
		if dir := parentOf(name); dir != "" && path.Base(name) == "HEAD" && (has(dir+"/objects") || has(dir+"/commondir")) {
			found[dir] = embeddedRepo
		}
	}
	return found
}
