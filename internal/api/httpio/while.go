package httpio

import (
	"context"
	"net/http"
	"time"
)

// lastWords is how long a handler has to say why its request ends, before the connection is cut.
const lastWords = 250 * time.Millisecond

// While returns a request that is cancelled when a credential or a sandbox ends, with its cause. A handler that
// is stuck on its client is then cut off. Defer done in the handler itself.
func While(w http.ResponseWriter, r *http.Request, lasting context.Context) (_ *http.Request, done func()) {
	if lasting.Done() == nil {
		return r, func() {}
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	returned, cut := make(chan struct{}), make(chan bool, 1)
	stop := context.AfterFunc(lasting, func() {
		cancel(context.Cause(lasting))
		select {
		case <-returned:
			cut <- false
		case <-time.After(lastWords):
			controller := http.NewResponseController(w)
			_, _ = controller.SetReadDeadline(time.Now()), controller.SetWriteDeadline(time.Now()) // it may have been hijacked
			cut <- true
		}
	})
	return r.WithContext(ctx), func() {
		defer cancel(nil)
		if close(returned); !stop() && <-cut {
			panic(http.ErrAbortHandler) // the deadlines have spoilt the connection for a next request
		}
	}
}
