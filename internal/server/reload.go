package server

import (
	"bytes"
	"context"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// signaller is who reloads by a signal, which only the server's own account or root can send.
var signaller = control.Principal{Team: control.DefaultTeam, Name: "SIGHUP", Role: control.Admin}

// fileWatcher is who reloads in a cluster.
var fileWatcher = control.Principal{Team: control.DefaultTeam, Name: "policy-file", Role: control.Admin}

// reloadOn reloads the policy at each signal, until ctx ends.
func (c *core) reloadOn(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			_, _ = c.control.ReloadPolicy(signaller) // it is logged and recorded
		}
	}
}

// followPolicyFile reloads the policy when its file changes, as Kubernetes has that of a ConfigMap do, until ctx ends.
func (c *core) followPolicyFile(ctx context.Context) {
	file := c.options.Policy.File
	var last, seen []byte
	for ticks := time.Tick(time.Second); file != ""; {
		now, err := os.ReadFile(file)
		// Half of a file that is being written in place can be a valid policy, with fewer limits.
		isSteady := seen != nil && bytes.Equal(now, seen)
		if seen = now; err == nil && isSteady && (last == nil || !bytes.Equal(now, last)) {
			// The first look is against what was loaded, which may be older.
			if loaded, _ := policy.Load(file); last != nil || loaded == nil || loaded.Digest != c.options.Policy.Digest {
				_, err = c.control.ReloadPolicy(fileWatcher) // it is logged and recorded
			}
			if !fault.Is(err, fault.Unavailable) {
				last = now
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
