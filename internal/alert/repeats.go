package alert

import (
	"cmp"
	"crypto/sha256"
	"time"
)

const (
	// Window is how long the repeats of an alert are counted rather than raised.
	Window = 10 * time.Minute
	// MostPerWindow is how many different alerts of one kind a window has room for.
	MostPerWindow = 8
)

// Repeats keeps one sandbox, or one key, from burying the people who read alerts.
// The zero value is ready. It is for one goroutine at a time.
type Repeats struct{ kinds map[Kind]*window }

type window struct {
	opened time.Time
	raised map[[sha256.Size]byte]bool
	folded int
}

// Admit reports whether an alert is to be raised. With a yes, folded is how many
// of its kind were held back and have not been told of.
func (r *Repeats) Admit(now time.Time, a Alert) (raise bool, folded int) {
	w := r.kinds[a.Kind]
	if w == nil || now.Sub(w.opened) >= Window {
		if w != nil {
			folded = w.folded
		} else if r.kinds == nil {
			r.kinds = map[Kind]*window{}
		}
		w = &window{opened: now, raised: map[[sha256.Size]byte]bool{}}
		r.kinds[a.Kind] = w
	}
	group := sha256.Sum256([]byte(cmp.Or(a.Group, a.Subject)))
	if w.raised[group] || len(w.raised) >= MostPerWindow {
		w.folded++
		return false, 0
	}
	w.raised[group] = true
	return true, folded
}

// Reset forgets all, and returns by kind how many were held back and have not been told of.
func (r *Repeats) Reset() (folded map[Kind]int) {
	for kind, w := range r.kinds {
		if w.folded > 0 {
			if folded == nil {
				folded = map[Kind]int{}
			}
			folded[kind] = w.folded
		}
	}
	r.kinds = nil
	return folded
}
