package node

import (
	"errors"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// explainMount tells the caller if a start failed, by the agent's last words in err, on the path of a volume.
func explainMount(err error, mounts []isolation.Mount) error {
	for _, mount := range mounts {
		if strings.Contains(err.Error(), wire.MountFailure(mount.Path)) {
			return errors.Join(fault.New(fault.Invalid,
				"a volume cannot be mounted at %q: in the sandbox, a file is in the way or a link leads to a system folder", mount.Path), err)
		}
	}
	return err
}
