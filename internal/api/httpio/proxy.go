package httpio

import (
	"net/http"
	"strings"
	"sync"
)

const copyBuffer = 32 << 10

// Buffers is the pool of a reverse proxy.
type Buffers struct{}

var bufferPool = sync.Pool{New: func() any { return new([copyBuffer]byte) }}

// Get implements httputil.BufferPool.
func (Buffers) Get() []byte { return bufferPool.Get().(*[copyBuffer]byte)[:] }

// Put implements httputil.BufferPool.
func (Buffers) Put(b []byte) { bufferPool.Put((*[copyBuffer]byte)(b)) }

// DropKey takes Caisson's keys and sessions out of a request that is passed on, and reports whether it had one.
func DropKey(header http.Header) (had bool) {
	had = header.Get("X-API-Key") != ""
	header.Del("X-API-Key")
	if bearer := header.Get("Authorization"); strings.HasPrefix(bearer, "Bearer e2b_") || strings.HasPrefix(bearer, "Bearer session_e2b_") {
		header.Del("Authorization")
		return true
	}
	return had
}

// ForbidPage keeps a browser from running an answer as a page of this origin.
func ForbidPage(header http.Header) {
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
}
