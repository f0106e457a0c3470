package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"time"
)

const mostPodsPerWorker = 4096

var objectName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

// PodSettings is tiers.pod. With the zero value the tier is off.
type PodSettings struct {
	RuntimeClass string
	// OwnKernel says that the class keeps a pod off its node's kernel. Each start checks it.
	OwnKernel bool

	perWorker    int
	startTimeout time.Duration
}

// PerWorker is how many pods one worker may have, those in its pools and those that are ending included.
func (s PodSettings) PerWorker() int { return cmp.Or(s.perWorker, 64) }

// StartTimeout bounds the time from asking for a pod until it has its root.
func (s PodSettings) StartTimeout() time.Duration { return cmp.Or(s.startTimeout, 2*time.Minute) }

func (s *PodSettings) reader() reader {
	return fields(map[string]reader{
		"runtime_class": scalar(&s.RuntimeClass, parseObjectName), "own_kernel": scalar(&s.OwnKernel, boolean),
		"per_worker": scalar(&s.perWorker, parsePodCount), "start_timeout": scalar(&s.startTimeout, parseStartTimeout),
	})
}

func parseObjectName(text string) (string, error) {
	if !objectName.MatchString(text) {
		return "", fmt.Errorf("%.100q is not the name of a Kubernetes object", text)
	}
	return text, nil
}

func parsePodCount(text string) (int, error) {
	count, err := parseCount(text)
	if err == nil && (count < 1 || count > mostPodsPerWorker) {
		err = fmt.Errorf("%d is not from 1 to %d", count, mostPodsPerWorker)
	}
	return count, err
}

func parseStartTimeout(text string) (time.Duration, error) {
	timeout, err := ParseDuration(text)
	if err == nil && (timeout < time.Second || timeout > time.Hour) {
		err = fmt.Errorf("%.100q is not from 1s to 1h", text)
	}
	return timeout, err
}
