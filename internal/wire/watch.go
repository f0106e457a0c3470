package wire

// MaxChanges is how many a watch keeps for a reader that is behind. One more ends the watch.
const MaxChanges = 16384

// Watch names a folder whose changes are wanted.
type Watch struct {
	Path
	Recursive bool `json:"recursive,omitempty"`
	// Describe adds an Entry to each change whose file still exists.
	Describe bool `json:"describe,omitempty"`
	// AllowShared accepts a mount, such as a volume, whose changes from outside are not seen.
	AllowShared bool `json:"allowShared,omitempty"`
}

// ChangeType says what happened to a file.
type ChangeType string

// The types of a Change. A rename is reported under the old name, and as a creation under the new.
const (
	ChangeCreate ChangeType = "create"
	ChangeWrite  ChangeType = "write"
	ChangeRemove ChangeType = "remove"
	ChangeRename ChangeType = "rename"
	ChangeChmod  ChangeType = "chmod"
)

// Change is one event of a watch.
type Change struct {
	// Name is relative to the watched folder.
	Name  string     `json:"name"`
	Type  ChangeType `json:"type"`
	Entry *Entry     `json:"entry,omitempty"`
}
