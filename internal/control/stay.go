package control

import (
	"context"
	"sync"
	"time"
)

// lastReads is how long a client has to read what a sandbox sent before it left.
const lastReads = time.Minute

// stay lasts until a while after a sandbox has ended or moved. Before that a client may leave
// its answer unread for any time, as E2B's SDK does that of a command in the background.
type stay struct {
	begin  sync.Once
	lasts  context.Context
	cancel context.CancelCauseFunc
}

func (s *stay) context() context.Context {
	s.begin.Do(func() { s.lasts, s.cancel = context.WithCancelCause(context.Background()) })
	return s.lasts
}

func (s *stay) end() {
	s.context()
	cancel := s.cancel // the timer must not keep the entry
	time.AfterFunc(lastReads, func() { cancel(errGone) })
}
