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
	// sweptAtOnce bounds a page, and a list ends with the page that brings it to so many. The next sweep takes the rest.
	sweptAtOnce = 500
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
	orphans, err := n.list(ctx, url.Values{"labelSelector": {selector}}, func(*pod) bool { return true })
	if len(orphans) > 0 {
		isLive, err = labelsOf(ctx, live) // a worker may have joined, and had a pod made, since
	}
	if err != nil {
		return err
	}
	orphans = slices.DeleteFunc(orphans, func(p pod) bool { return slices.Contains(isLive, p.Metadata.Labels[epochLabel]) })

	// One that runs ends by itself once it has no connection.
	idle, err := n.list(ctx, url.Values{"labelSelector": {epochLabel}, "fieldSelector": {"status.phase!=Running"}},
		func(p *pod) bool { return time.Since(p.overAt(startTimeout)) >= ownersTurn })
	for _, p := range slices.Concat(orphans, idle) {
		err = errors.Join(err, n.remove(ctx, p))
	}
	return err
}

// overAt is when a pod that does not run ended, or ran out of time to start.
func (p *pod) overAt(startTimeout time.Duration) time.Time {
	if finished := p.container().Terminated.FinishedAt; !finished.IsZero() {
		return finished
	}
	// The kubelet may give an evicted container no time, and then only the conditions date its end.
	over := p.Metadata.CreationTimestamp.Add(startTimeout)
	for _, condition := range p.Status.Conditions {
		if condition.LastTransitionTime.After(over) {
			over = condition.LastTransitionTime
		}
	}
	return over
}

func labelsOf(ctx context.Context, live func(context.Context) ([]int64, error)) (labels []string, _ error) {
	epochs, err := live(ctx)
	for _, epoch := range epochs {
		labels = append(labels, strconv.FormatInt(epoch, 10))
	}
	return labels, err
}

// list passes over those that have been deleted already. On a node that is down they stay, and can fill any number of pages.
func (n *Namespace) list(ctx context.Context, query url.Values, due func(*pod) bool) (found []pod, _ error) {
	query.Set("limit", strconv.Itoa(sweptAtOnce))
	for {
		var page struct {
			Metadata struct{ Continue string }
			Items    []pod
		}
		if err := n.Kube.Do(ctx, http.MethodGet, n.podsPath()+"?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		for _, p := range page.Items {
			if p.Metadata.DeletionTimestamp.IsZero() && due(&p) {
				found = append(found, p)
			}
		}
		if page.Metadata.Continue == "" || len(found) >= sweptAtOnce {
			return found, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}
