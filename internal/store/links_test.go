package store

import (
	"errors"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

func TestALinkIsTakenOnceBeforeItExpiresAndAKeyHasOnlyAFew(t *testing.T) {
	s, ctx, soon := connect(t, storetest.Postgres(t)), t.Context(), time.Now().Add(time.Minute)
	must(t, s.AddLink(ctx, "expired", "key", time.Now().Add(-time.Minute), 2))
	if _, err := s.TakeLink(ctx, "expired"); !errors.Is(err, ErrNotFound) {
		t.Errorf("one that has expired gave %v", err)
	}
	must(t, s.AddLink(ctx, "a", "key", soon, 2))
	must(t, s.AddLink(ctx, "b", "key", soon, 2))
	if err := s.AddLink(ctx, "c", "key", soon, 2); !errors.Is(err, ErrNotFound) {
		t.Errorf("one too many gave %v", err)
	}
	must(t, s.AddLink(ctx, "c", "another", soon, 2))
	if key, err := s.TakeLink(ctx, "c"); key != "another" || err != nil {
		t.Errorf("got %q, %v", key, err)
	}
	if _, err := s.TakeLink(ctx, "c"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a second use gave %v", err)
	}
}
