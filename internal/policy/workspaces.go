package policy

import (
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Repository is one on the server's host that callers may copy into sandboxes, by its name.
type Repository struct {
	Path string
	// Worktrees is the folder for those that are made of it. Empty is beside it.
	Worktrees string
	// Keys are the names of those that may use it. If it is nil, all may.
	Keys []string
	// Teams are those whose keys these are.
	Teams Teams
	// Ask has every apply wait for approval.
	Ask bool
}

// Workspaces is the policy's workspaces key.
type Workspaces struct{ Repositories map[string]Repository }

// NamesFor returns those of the repositories that the keys of a name may use.
func (w Workspaces) NamesFor(principal string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.Repositories)), func(name string) bool {
		keys := w.Repositories[name].Keys
		return keys != nil && !slices.Contains(keys, principal)
	})
}

// WithRepository returns the policy with just one repository. What the file says of that path still holds.
func (p *Policy) WithRepository(name, path string) *Policy {
	changed, repository := *p, Repository{Path: path}
	for _, named := range p.Workspaces.Repositories {
		if named.Path == path {
			repository = named
		}
	}
	changed.Workspaces.Repositories = map[string]Repository{name: repository}
	return &changed
}

func (w *Workspaces) reader() reader {
	return fields(map[string]reader{"repositories": func(v value) error {
		entries, err := v.entries()
		w.Repositories = map[string]Repository{}
		for _, e := range entries {
			if !profileName.MatchString(e.name) {
				return e.key.errorf("%q is not a repository's name: use up to 63 letters, digits, dots, dashes and underscores", e.name)
			}
			var r Repository
			read := scalar(&r.Path, absolutePath)
			if e.value.node.Kind != yaml.ScalarNode {
				read = fields(map[string]reader{
					"path": read, "worktrees": scalar(&r.Worktrees, absolutePath), "keys": list(&r.Keys, text), "ask": scalar(&r.Ask, boolean),
					"teams": r.Teams.reader(),
				})
			}
			if err := read(e.value); err != nil {
				return err
			}
			if w.Repositories[e.name] = r; r.Path == "" {
				return e.value.errorf("a repository needs a path")
			}
		}
		return err
	}})
}
