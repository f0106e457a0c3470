// Package report sums up one sandbox's audit events for a person: what ran,
// what changed, where it connected and what was refused. It does no input or output.
package report

import (
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/trace/sieve"
)

const (
	maxItems = 1000
	maxText  = 500
	// maxInFolder is how many files of one folder are named.
	maxInFolder = 50
	// folderKind is that of an item which stands for several files.
	folderKind = "folder"
)

// The states. Unknown is a sandbox whose end is not in the log, and that the Caisson which made the report does not have.
const (
	Running = "running"
	Paused  = "paused"
	Ended   = "ended"
	Unknown = "unknown"
)

// Report is that of one sandbox. Much of its text was chosen by the guest.
type Report struct {
	Sandbox   string `json:"sandbox"`
	Principal string `json:"principal"`
	Template  string `json:"template"`
	Profile   string `json:"profile"`
	Tier      string `json:"tier"`
	State     string `json:"state"`
	Cause     string `json:"cause,omitempty"`
	// First and Last are the times of its events.
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`

	Alerts      Section `json:"alerts"`
	Refused     Section `json:"refused"`
	Findings    Section `json:"findings"`
	Approvals   Section `json:"approvals"`
	Ran         Section `json:"ran"`
	Programs    Section `json:"programs"`
	Changed     Section `json:"changed"`
	Connections Section `json:"connections"`
	Calls       Section `json:"calls"`
	// Notes say what the report cannot show.
	Notes []string `json:"notes"`
}

// Section lists things in the order of their first time.
type Section struct {
	Items []*Item `json:"items"`
	// More counts the events that there was no room for.
	More int64 `json:"more"`

	byKey    map[itemKey]*Item
	inFolder map[string]int
}

// Item is one thing, however often it happened.
type Item struct {
	Kind    string `json:"kind"`
	Subject string `json:"subject"`
	Detail  string `json:"detail,omitempty"`
	Count   int64  `json:"count"`
	// Time and Source are those of its first event.
	Time   time.Time    `json:"time"`
	Source audit.Source `json:"source"`
}

type itemKey struct{ kind, subject string }

// push adds an item of its own. If there is no room, it returns one that is not listed.
func (s *Section) push(item Item) *Item {
	item.Subject, item.Detail = shorten(item.Subject), shorten(item.Detail)
	if len(s.Items) < maxItems {
		s.Items = append(s.Items, &item)
	} else {
		s.More += item.Count
	}
	return &item
}

// drop takes back one that push has returned.
func (s *Section) drop(item *Item) {
	if i := slices.Index(s.Items, item); i >= 0 {
		s.Items = slices.Delete(s.Items, i, i+1)
	} else {
		s.More -= item.Count
	}
}

// add counts an item with those of its kind and subject. The first one's detail stays.
func (s *Section) add(item Item) *Item {
	key := itemKey{item.Kind, shorten(item.Subject)}
	if known := s.byKey[key]; known != nil {
		known.Count += item.Count
		return known
	}
	if s.byKey == nil {
		s.byKey = map[itemKey]*Item{}
	}
	listed := len(s.Items) < maxItems
	added := s.push(item)
	if listed {
		s.byKey[key] = added
	}
	return added
}

// addFile is add for a path. Many in one place are counted by folder, and leave room for those elsewhere.
func (s *Section) addFile(item Item) {
	folder := sieve.FolderOf(item.Subject)
	if s.inFolder == nil {
		s.inFolder = map[string]int{}
	}
	switch top := topOf(folder); {
	case s.byKey[itemKey{item.Kind, shorten(item.Subject)}] != nil, len(s.Items) >= maxItems:
	case s.inFolder["top "+top] >= maxItems/4:
		item.Kind, item.Subject, item.Detail = folderKind, top, ""
	case item.Kind == folderKind:
		s.inFolder["top "+top]++
	case s.inFolder[folder] >= maxInFolder:
		item.Kind, item.Subject, item.Detail = folderKind, folder, ""
	default:
		s.inFolder[folder]++
		s.inFolder["top "+top]++
	}
	s.add(item)
}

func topOf(path string) string {
	top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return "/" + top
}

func shorten(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}
