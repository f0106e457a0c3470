package wasmguest

import (
	"encoding/json"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/contract"
)

// host is the worker's way to all that is not in its sandbox.
type host struct {
	mu     sync.Mutex
	socket *os.File // blocking
}

func (h *host) ask(request contract.Request, module []byte) (*os.File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := json.NewEncoder(h.socket).Encode(request)
	if err == nil && len(module) > 0 {
		_, err = h.socket.Write(module)
	}
	if err != nil {
		return nil, err
	}
	encoded, rights := make([]byte, contract.MaxReply), make([]byte, unix.CmsgSpace(4))
	var size, rightsSize int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		size, rightsSize, _, _, err = unix.Recvmsg(contract.HostFD, encoded, rights, 0)
	}
	var reply contract.Reply
	if err != nil || json.Unmarshal(encoded[:size], &reply) != nil {
		return nil, errors.New("the server has gone")
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsSize]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "file"), nil
		}
	}
	return nil, errors.New(reply.Error)
}
