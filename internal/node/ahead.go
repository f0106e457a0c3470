package node

import (
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
)

const (
	// aheadRenewal keeps the archive from sweeping what no snapshot needs yet.
	aheadRenewal = archive.Grace / 4
	aheadRetry   = 5 * time.Second
)

// sendAheadSoon is a no-op on a node with no archive.
func (n *Node) sendAheadSoon() {
	select {
	case n.wakeAhead <- struct{}{}:
	default:
	}
}

// sendAhead keeps in the archive what each pool's sandboxes share, so that no guest is frozen while an image is sent.
func (n *Node) sendAhead() {
	var sent map[*source]time.Time
	for failing, wait := false, aheadRenewal; ; {
		select {
		case <-n.closing.Done():
			return
		case <-n.wakeAhead:
		case <-time.After(wait):
		}
		var failure error
		before := sent
		sent, wait = map[*source]time.Time{}, aheadRenewal
		for _, s := range n.savableSources() {
			if time.Since(before[s]) < aheadRenewal {
				sent[s] = before[s]
			} else if err := n.sendSource(s); err == nil {
				sent[s] = time.Now()
			} else {
				failure, wait = err, aheadRetry
			}
		}
		if failure != nil && !failing && n.closing.Err() == nil {
			n.config.Log.Warn("could not send a template to the archive yet, so its first pause may be slow", "error", failure)
		}
		failing = failure != nil
	}
}

func (n *Node) savableSources() (sources []*source) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pools {
		if p.source != nil && n.Abilities(p.profile.Tier).SavesFiles {
			sources = append(sources, p.source)
		}
	}
	return sources
}

func (n *Node) sendSource(s *source) error {
	images, err := holdImages(s.about.Shape)
	if err != nil {
		return err
	}
	defer closeAll(images)
	empty, err := n.stage()
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	about := s.about
	about.FilesOnly = s.snapshot == "" // then no snapshot needs the runtime
	shared, err := n.store(empty, about, images, nil)
	if err != nil {
		return err
	}
	defer shared.Release()
	if err := shared.SendAhead(n.closing, n.config.Archive); err != nil || s.snapshot == "" {
		return err
	}
	warm, err := n.snapshots.Adopt(n.closing, s.snapshot)
	if err != nil {
		return err
	}
	defer warm.Release()
	return warm.SendAhead(n.closing, n.config.Archive)
}
