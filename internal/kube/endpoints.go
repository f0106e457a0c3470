package kube

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
)

// Endpoints returns the address of a named port on each pod of a Service, ready or not, by the pod's name.
func (c *Client) Endpoints(ctx context.Context, service, port string) (map[string]string, error) {
	var slices struct {
		Items []struct {
			Endpoints []struct {
				Addresses []string
				TargetRef struct{ Name string }
			}
			Ports []struct {
				Name string
				Port int
			}
		}
	}
	// Any version will do, which the API server gives from its cache.
	query := url.Values{"labelSelector": {"kubernetes.io/service-name=" + service}, "resourceVersion": {"0"}}
	err := c.Do(ctx, http.MethodGet, "/apis/discovery.k8s.io/v1/namespaces/"+url.PathEscape(c.Namespace)+"/endpointslices?"+query.Encode(), nil, &slices)
	found := map[string]string{}
	for _, slice := range slices.Items {
		for _, p := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if p.Name != port || len(endpoint.Addresses) == 0 {
					continue
				}
				// A pod with two families is in two slices, and every front must choose alike.
				address := net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(p.Port))
				name := cmp.Or(endpoint.TargetRef.Name, address)
				found[name] = min(cmp.Or(found[name], address), address)
			}
		}
	}
	return found, err
}
