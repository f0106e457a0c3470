// Package pods makes and removes the pods of the pod tier. A front does that for its workers, which hold no token.
//
// A worker is taken to be breakable. It gives only keys and sizes, and names its pods by slot, so that it
// cannot spell another worker's, nor have more than its share.
package pods

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/kube"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

var errNoPod = fault.New(fault.NotFound, "the worker has no such pod")

// Namespace is one that holds nothing but sandboxes' pods.
type Namespace struct {
	Kube *kube.Client
	Name string
	// Image is Caisson's own, which has its programs in BinDir.
	Image, BinDir string
}

func (n *Namespace) podsPath() string {
	return "/api/v1/namespaces/" + url.PathEscape(n.Name) + "/pods"
}

func nameOf(epoch int64, slot int) string { return fmt.Sprintf("sandbox-%d-%d", epoch, slot) }

func refusedWith(err error, status int) bool {
	refusal, refused := errors.AsType[*kube.Refusal](err)
	return refused && refusal.Status == status
}

// explain has an error say what failed, and keeps the rest for the log.
func explain(err error) error {
	if refusal, refused := errors.AsType[*kube.Refusal](err); refused && refusal.Status < http.StatusTooManyRequests {
		return errors.Join(fault.New(fault.Unavailable, "Kubernetes refused the sandbox's pod: %.500s", refusal.Message), err)
	}
	return errors.Join(fault.New(fault.Unavailable, "Kubernetes' API, which the tier %s needs, is away: call again shortly", policy.Pod), err)
}

func checkOrder(order isolation.PodOrder, p *policy.Policy) error {
	most := p.Largest()
	// An image holds a block, and more, for each of its files.
	largestImage := 2 * int64(p.Images.Limits().Size)
	for _, bound := range []struct {
		what               string
		asked, least, most int64
	}{
		{"slot", int64(order.Slot), 0, int64(p.Tiers.Pod.PerWorker() - 1)},
		{"thousandths of a CPU", order.MilliCPUs, 1, int64(math.Round(most.CPUs * 1000))},
		{"bytes of memory", order.Memory, 1, int64(most.Memory)},
		{"bytes of disk", order.Disk, 1, int64(most.Disk)},
		{"bytes of template", order.Image, 1, largestImage},
		{"bytes of key", int64(len(order.WorkerKey)), ed25519.PublicKeySize, ed25519.PublicKeySize},
		{"bytes of seed", int64(len(order.Seed)), ed25519.SeedSize, ed25519.SeedSize},
	} {
		if bound.asked < bound.least || bound.asked > bound.most {
			return fault.New(fault.Invalid, "the policy lets a pod have %d to %d (%s), and not %d", bound.least, bound.most, bound.what, bound.asked)
		}
	}
	return nil
}

// Create is isolation.Pods' for the worker of an epoch.
func (n *Namespace) Create(ctx context.Context, p *policy.Policy, epoch int64, order isolation.PodOrder) error {
	if p.Tiers.Pod.RuntimeClass == "" {
		return fault.New(fault.Unsupported, "the tier %s needs a RuntimeClass: set tiers.pod.runtime_class in the policy", policy.Pod)
	}
	if err := checkOrder(order, p); err != nil {
		return err
	}
	err := n.Kube.Do(ctx, http.MethodPost, n.podsPath(), n.manifest(p.Tiers.Pod, epoch, order), nil)
	if refusedWith(err, http.StatusConflict) {
		if _, err = n.find(ctx, epoch, order.PodID); errors.Is(err, errNoPod) {
			return fault.New(fault.Conflict, "the slot still holds an earlier pod")
		}
		return err
	}
	if err != nil {
		return explain(err)
	}
	return nil
}

func (n *Namespace) find(ctx context.Context, epoch int64, id isolation.PodID) (found pod, _ error) {
	switch err := n.Kube.Do(ctx, http.MethodGet, n.podsPath()+"/"+nameOf(epoch, id.Slot), nil, &found); {
	case refusedWith(err, http.StatusNotFound) || err == nil && found.Metadata.Labels[keyLabel] != labelOf(id.WorkerKey):
		return found, errNoPod
	case err != nil:
		return found, explain(err)
	}
	return found, nil
}

// Status is isolation.Pods' for the worker of an epoch.
func (n *Namespace) Status(ctx context.Context, p *policy.Policy, epoch int64, id isolation.PodID) (isolation.PodStatus, error) {
	found, err := n.find(ctx, epoch, id)
	if err != nil {
		return isolation.PodStatus{}, err
	}
	status := found.status()
	if status.Address.IsValid() && p.Tiers.Pod.OwnKernel {
		var node struct {
			Status struct{ NodeInfo struct{ BootID string } }
		}
		if err := n.Kube.Do(ctx, http.MethodGet, "/api/v1/nodes/"+url.PathEscape(found.Spec.NodeName), nil, &node); err != nil {
			return isolation.PodStatus{}, explain(err)
		}
		status.NodeBootID = node.Status.NodeInfo.BootID
	}
	return status, nil
}

// Delete is isolation.Pods' for the worker of an epoch.
func (n *Namespace) Delete(ctx context.Context, epoch int64, id isolation.PodID) error {
	found, err := n.find(ctx, epoch, id)
	if errors.Is(err, errNoPod) {
		return nil
	}
	if err != nil {
		return err
	}
	return n.remove(ctx, found)
}

// remove leaves alone a later pod of the same name. The name stays taken until the kubelet has ended the pod.
func (n *Namespace) remove(ctx context.Context, found pod) error {
	options := object{"preconditions": object{"uid": found.Metadata.UID}}
	err := n.Kube.Do(ctx, http.MethodDelete, n.podsPath()+"/"+url.PathEscape(found.Metadata.Name), options, nil)
	if err == nil || refusedWith(err, http.StatusNotFound) || refusedWith(err, http.StatusConflict) {
		return nil
	}
	return explain(err)
}
