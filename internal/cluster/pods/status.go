package pods

import (
	"net/netip"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// pod is what is read of one.
type pod struct {
	Metadata struct {
		Name, UID                            string
		Labels                               map[string]string
		CreationTimestamp, DeletionTimestamp time.Time
	}
	Spec   struct{ NodeName string }
	Status struct {
		explanation
		Phase, PodIP string
		Conditions   []struct {
			explanation
			Type, Status       string
			LastTransitionTime time.Time
		}
		ContainerStatuses []struct{ State containerState }
	}
}

type explanation struct{ Reason, Message string }

type containerState struct {
	Waiting    explanation
	Terminated struct {
		explanation
		FinishedAt time.Time
	}
}

func (p *pod) container() (state containerState) {
	if all := p.Status.ContainerStatuses; len(all) > 0 {
		state = all[0].State
	}
	return state
}

func (p *pod) status() (status isolation.PodStatus) {
	container := p.container()
	candidates := []explanation{p.Status.explanation, container.Terminated.explanation, container.Waiting}
	for _, condition := range p.Status.Conditions {
		if condition.Type == "PodScheduled" && condition.Status != "True" {
			candidates = append(candidates, condition.explanation)
		}
	}
	for _, why := range candidates {
		if status.Reason == "" {
			status.Reason, status.Detail = why.Reason, why.Message
		}
	}
	switch {
	case status.Reason == "OOMKilled":
		status.Limit = wire.LimitMemory
	case status.Reason == "Evicted" && strings.Contains(status.Detail, "storage") && strings.Contains(status.Detail, "limit"):
		status.Limit = wire.LimitDisk // only the words tell this from a node that is short of room
	}
	status.Ended = p.Status.Phase == "Failed" || p.Status.Phase == "Succeeded" || !p.Metadata.DeletionTimestamp.IsZero()
	if address, err := netip.ParseAddr(p.Status.PodIP); err == nil && p.Status.Phase == "Running" && !status.Ended {
		status.Address = netip.AddrPortFrom(address, protocol.Port)
	}
	return status
}
