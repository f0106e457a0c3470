package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
)

// Brief returns at most so many items, and how many it leaves out. To fit, it counts the files of
// the fullest folders together, and then puts those in the usual places last.
func (s Section) Brief(most int) (_ []*Item, left int) {
	items := fold(s.Items, most, sieve.FolderOf, func(folder string) string { return folder })
	items = fold(items, most, func(file string) string { return projectOf(sieve.FolderOf(file)) }, projectOf)
	if len(items) <= most {
		return items, 0
	}
	usual := func(item *Item) int {
		if top := topOf(item.Subject); (isFile(item) || item.Kind == folderKind) && (top == "/home" || top == "/tmp") && !strings.Contains(item.Subject, "/.") {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(items, func(a, b *Item) int { return cmp.Compare(usual(a), usual(b)) })
	return items[:most], len(items) - most
}

func isFile(item *Item) bool {
	return item.Source == audit.Kernel && slices.Contains(fileKinds, item.Kind)
}

// projectOf goes up to /tmp, or to a folder such as /home/user/project.
func projectOf(folder string) string {
	if topOf(folder) == "/tmp" {
		return "/tmp"
	}
	parts := strings.Split(folder, "/")
	return strings.Join(parts[:min(len(parts), 4)], "/")
}

func fold(items []*Item, most int, ofFile, ofFolder func(string) string) (brief []*Item) {
	folderOf := func(item *Item) string {
		switch {
		case item.Kind == folderKind:
			return ofFolder(item.Subject)
		case isFile(item):
			return ofFile(item.Subject)
		}
		return ""
	}
	sizes, folders := map[string]int{}, []string{}
	for _, item := range items {
		if folder := folderOf(item); folder != "" {
			if sizes[folder]++; sizes[folder] == 2 {
				folders = append(folders, folder)
			}
		}
	}
	slices.SortStableFunc(folders, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	folded, size := map[string]*Item{}, len(items)
	for _, folder := range folders {
		if size > most {
			folded[folder], size = &Item{Kind: folderKind, Subject: folder}, size-sizes[folder]+1
		}
	}
	for _, item := range items {
		switch into := folded[folderOf(item)]; {
		case into == nil:
			brief = append(brief, item)
		case into.Source == "":
			into.Count, into.Time, into.Source = item.Count, item.Time, item.Source
			brief = append(brief, into)
		default:
			into.Count += item.Count
		}
	}
	return brief
}
