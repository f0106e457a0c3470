package pod

import (
	"context"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// fullCluster schedules nothing. Its map has the slots that are taken.
type fullCluster map[int]bool

func (c fullCluster) Create(_ context.Context, order isolation.PodOrder) error {
	if c[order.Slot] {
		return fault.New(fault.Conflict, "taken")
	}
	c[order.Slot] = true
	return nil
}

func (fullCluster) Status(context.Context, isolation.PodID) (isolation.PodStatus, error) {
	return isolation.PodStatus{Reason: "Unschedulable", Detail: "node-7 is full"}, nil
}

func (c fullCluster) Delete(_ context.Context, pod isolation.PodID) error {
	delete(c, pod.Slot)
	return nil
}

// muteCluster makes pods, and then says nothing of them.
type muteCluster struct{ fullCluster }

func (muteCluster) Status(context.Context, isolation.PodID) (isolation.PodStatus, error) {
	return isolation.PodStatus{}, fault.New(fault.Unavailable, "the API is away")
}

func driverOn(t *testing.T, cluster isolation.Pods) *Driver {
	p, err := policy.Parse([]byte("version: 1\ntiers: {pod: {runtime_class: kata, per_worker: 2, start_timeout: 1s}}"))
	must(t, err)
	return New(isolation.Host{Pods: cluster, Settings: p.Tiers})
}

func TestAPodThatIsNotScheduledIsExplainedAndDeleted(t *testing.T) {
	cluster := fullCluster{}
	_, err := driverOn(t, cluster).Start(nil, isolation.Shape{Image: "pod_test.go"}, isolation.Origin{})
	if told, _ := fault.As(err); told == nil || told.Message != "the sandbox's pod did not start within 1s: Unschedulable" || !strings.Contains(err.Error(), "node-7") {
		t.Errorf("got %v", err)
	}
	if len(cluster) > 0 {
		t.Errorf("%v are left", cluster)
	}
}

func TestAStartThatGetsNoStatusSaysWhy(t *testing.T) {
	_, err := driverOn(t, muteCluster{fullCluster{}}).Start(nil, isolation.Shape{Image: "pod_test.go"}, isolation.Origin{})
	if told, _ := fault.As(err); told == nil || told.Message != "the API is away" {
		t.Errorf("got %v", err)
	}
}

func TestASlotThatIsEndingIsPassedOver(t *testing.T) {
	cluster := fullCluster{0: true}
	d := driverOn(t, cluster)
	first, err := d.order(t.Context(), isolation.Shape{}, 1)
	must(t, err)
	delete(cluster, 0)
	second, err := d.order(t.Context(), isolation.Shape{}, 1)
	must(t, err)
	if first.id.Slot != 1 || second.id.Slot != 0 || first.id.WorkerKey.Equal(second.id.WorkerKey) {
		t.Errorf("got %v and %v", first.id, second.id)
	}
	if _, err := d.order(t.Context(), isolation.Shape{}, 1); !fault.Is(err, fault.Busy) || !strings.Contains(err.Error(), "per_worker") {
		t.Errorf("a third pod gave %v", err)
	}
	first.Release()
	_, err = d.order(t.Context(), isolation.Shape{}, 1)
	must(t, err)
}
