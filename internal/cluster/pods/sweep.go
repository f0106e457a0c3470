package pods

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// ownersTurn is how long a pod is left for its worker to ask why it has ended, and to delete it.
	ownersTurn = 30 * time.Second
	// sweptAtOnce bounds a list. The next sweep takes the rest.
	sweptAtOnce = "500"
)

// Sweep removes the pods of workers whose epochs are no longer live, and those that a worker has left behind.
func (n *Namespace) Sweep(ctx context.Context, startTimeout time.Duration, live func(context.Context) ([]int64, error)) error {
	isLive, err := labelsOf(ctx, live)
	if err != nil {
		return err
	}
	selector := epochLabel
	if len(isLive) > 0 {
		selector += "," + epochLabel + " notin (" + strings.Join(isLive, ",") + ")"
	}
	orphans, err := n.list(ctx, url.Values{"labelSelector": {selector}})
	if len(orphans) > 0 {
		isLive, err = labelsOf(ctx, live) // a worker may have joined, and had a pod made, since
	}
	if err != nil {
		return err
	}
	orphans = slices.DeleteFunc(orphans, func(p pod) bool { return slices.Contains(isLive, p.Metadata.Labels[epochLabel]) })

	// One that runs ends by itself once it has no connection.
	idle, err := n.list(ctx, url.Values{"labelSelector": {epochLabel}, "fieldSelector": {"status.phase!=Running"}})
	idle = slices.DeleteFunc(idle, func(p pod) bool {
		over := p.container().Terminated.FinishedAt
		if over.IsZero() {
			over = p.Metadata.CreationTimestamp.Add(startTimeout)
		}
		return time.Since(over) < ownersTurn
	})
	for _, p := range slices.Concat(orphans, idle) {
		if p.Metadata.DeletionTimestamp.IsZero() {
			err = errors.Join(err, n.remove(ctx, p))
		}
	}
	return err
}

func labelsOf(ctx context.Context, live func(context.Context) ([]int64, error)) (labels []string, _ error) {
	epochs, err := live(ctx)
	for _, epoch := range epochs {
		labels = append(labels, strconv.FormatInt(epoch, 10))
	}
	return labels, err
}

func (n *Namespace) list(ctx context.Context, query url.Values) ([]pod, error) {
	query.Set("limit", sweptAtOnce)
	var listed struct{ Items []pod }
	err := n.Kube.Do(ctx, http.MethodGet, n.podsPath()+"?"+query.Encode(), nil, &listed)
	return listed.Items, err
}
