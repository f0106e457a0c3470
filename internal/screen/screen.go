// Package screen puts the guard in the way of what leaves a sandbox: a call's
// output, a JSON value, a file or a request. It counts the findings, asks the
// operator's classifier, and withholds what is blocked.
package screen

import (
	"context"
	"fmt"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/guard"
)

// Rules are one channel's, for one profile. They are shared, and never changed.
type Rules struct {
	Guard *guard.Guard
	// Hides is set if the guard may mask or block something.
	Hides bool
	// Setting is the place in the policy that the actions come from.
	Setting string
	// Classifier is nil unless ClassifierAction is Record or Block.
	Classifier       *Classifier
	ClassifierAction guard.Action
}

// Screen is the guard for one call.
type Screen struct {
	Rules
	ctx    context.Context
	about  About
	report func(finding guard.Finding, count int)

	mu sync.Mutex // guards the fields below
	// repeats counts the findings that came after the first of their sort.
	repeats    map[guard.Finding]int
	blocked    *Blocked
	cannotMask bool
}

// New returns a Screen that reports the first finding of each sort at once, and the rest at Close.
func (r Rules) New(ctx context.Context, about About, report func(finding guard.Finding, count int)) *Screen {
	return &Screen{Rules: r, ctx: ctx, about: about, report: report}
}

// Blocked says why something is withheld.
type Blocked struct {
	guard.Finding
	Setting string
}

// Reason is a clause that does not name the setting.
func (b *Blocked) Reason() string {
	switch b.Kind {
	case guard.Secret:
		return fmt.Sprintf("it holds the stored secret %q", b.Rule)
	case guard.Credential:
		return fmt.Sprintf("it holds a credential (%s)", b.Rule)
	case guard.Personal:
		return fmt.Sprintf("it holds personal data (%s)", b.Rule)
	case guard.Injection:
		return fmt.Sprintf("it holds what reads as injected instructions (%s)", b.Rule)
	}
	if b.Rule == Unanswered {
		return "the operator's classifier gave no answer"
	}
	return fmt.Sprintf("the operator's classifier flagged it (%s)", b.Rule)
}

func (b *Blocked) Error() string {
	return fmt.Sprintf("%s, which %s.%s blocks", b.Reason(), b.Setting, b.Kind)
}

// take counts findings, and returns an error from the first that blocks onwards.
func (s *Screen) take(findings []guard.Finding) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, finding := range findings {
		if finding.Start, finding.End = 0, 0; s.cannotMask && finding.Action == guard.Mask {
			finding.Action = guard.Block
		}
		if count, seen := s.repeats[finding]; seen {
			s.repeats[finding] = count + 1
			continue
		}
		if s.repeats == nil {
			s.repeats = map[guard.Finding]int{}
		}
		s.repeats[finding] = 0
		s.report(finding, 1)
		if finding.Action == guard.Block && s.blocked == nil {
			s.blocked = &Blocked{finding, s.Setting}
		}
	}
	if s.blocked != nil {
		return s.blocked
	}
	return nil
}

// Text screens a whole text. Its error is a *Blocked, and then nothing is returned.
func (s *Screen) Text(text []byte) ([]byte, []guard.Finding, error) {
	out, findings := s.Guard.Text(text)
	for _, verdict := range s.classify(out) {
		verdict.End = int64(len(text)) // masks have changed the length
		findings = append(findings, verdict)
	}
	if err := s.take(findings); err != nil {
		return nil, findings, err
	}
	return out, findings, nil
}

// Close reports the repeats.
func (s *Screen) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for finding, count := range s.repeats {
		if count > 0 {
			s.repeats[finding] = 0
			s.report(finding, count)
		}
	}
}
