package server

import (
	"fmt"
	"net/http"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/api/ports"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
)

func (c *workerCore) baseDoor() httpio.Door {
	door := c.door(c.worker.Authenticate)
	door.Observer, door.Metrics = c.observer, c.requests.Metrics
	return door
}

// doorFor follows the fronts' settings, so that a change of them needs no new workers.
func (c *workerCore) doorFor(settings link.Door) (http.Handler, error) {
	c.doorsMu.Lock()
	defer c.doorsMu.Unlock()
	if handler := c.doors[settings]; handler != nil {
		return handler, nil
	}
	domain, err := ports.ParseDomain(settings.Domain)
	if err != nil {
		return nil, err
	}
	if c.inbound[settings.RequireToken] == nil {
		c.inbound[settings.RequireToken] = c.control.OpenPorts(settings.RequireToken)
	}
	door := c.baseDoor()
	door.Domain = settings.Domain
	router := ports.NewRouter(door, c.inbound[settings.RequireToken], domain, c.options.Version)
	handler := http.Handler(router)
	if settings.API {
		handler = router.Before(c.api(door), settings.Ports)
	}
	c.doors[settings] = c.requests.Around(handler)
	return c.doors[settings], nil
}

// probes take no certificate, since the kubelet has none. They tell only totals.
func (c *workerCore) probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := c.worker.Unready(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if metrics := c.metrics.Load(); metrics != nil {
			(*metrics).ServeHTTP(w, r)
		}
	})
	return mux
}
