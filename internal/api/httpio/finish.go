package httpio

import (
	"net/http"
	"time"
)

const (
	// IdleTimeout is longer than the SDKs keep a connection, so that none is closed as they reuse it.
	IdleTimeout = 15 * time.Minute
	// unreadPatience is how long the rest of a body may take, once its answer is ready.
	unreadPatience = 5 * time.Second
)

// Finishing bounds what net/http waits for after a handler: the body that it has not read, and the sending
// of its last bytes. Without that, a client with no key could hold any number of connections for ever.
func Finishing(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hasBody := r.ContentLength != 0
		if handler.ServeHTTP(w, r); r.ProtoMajor != 1 {
			return // HTTP/2 waits for no body, and its timer could outlive the stream
		}
		// Both fail only for a connection that has gone, and neither holds for its next request.
		controller, now := http.NewResponseController(w), time.Now()
		if _ = controller.SetWriteDeadline(now.Add(IdleTimeout)); hasBody {
			_ = controller.SetReadDeadline(now.Add(unreadPatience))
		}
	})
}
