package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"
)

const idempotencyHeader = "Idempotency-Key"

// CreateOptions describe a new sandbox.
type CreateOptions struct {
	// Template is a template's name, a snapshot's ID or name, or an image that
	// the policy permits. The default is "base". Cells need "code-interpreter-v1".
	Template string
	// Timeout is how long until the sandbox ends. The default is five minutes.
	Timeout time.Duration
	// Metadata is for [Filter]. Keys that start with "caisson." are the server's.
	Metadata map[string]string
	// Env is set for every command and cell.
	Env map[string]string

	// Profile and Tier choose among those of the server's policy.
	Profile, Tier string
	// CPUs is how many cores' worth of time it may use, and Memory is its limit
	// in bytes. The profile gives their defaults and their ceilings.
	CPUs   float64
	Memory int64

	// Private says that it holds private data. Once it has also read from a host
	// that the policy does not trust, its requests wait for a person.
	Private bool

	Network Network
	Volumes []Mount

	// PauseAtDeadline pauses the sandbox at its timeout, rather than ending it.
	PauseAtDeadline bool
	// WakeOnTraffic has a call or a request to a port resume it when it is paused.
	WakeOnTraffic bool

	// IdempotencyKey makes creates with the same key and options return the same
	// sandbox. The default is a new key, which still covers this call's retries.
	IdempotencyKey string
}

// Network is what a sandbox may reach, within its profile, and who may reach it.
type Network struct {
	// Allow lists hosts, *.domains, addresses and ranges.
	Allow []string
	// Deny lists addresses and ranges.
	Deny []string
	// OnlyAllowed takes away all that the profile grants beyond Allow.
	OnlyAllowed bool
	// Headers are added to HTTPS requests, by host, outside the sandbox. A value
	// may hold ${e2b.secrets.NAME}. They allow nothing by themselves.
	Headers map[string]map[string]string
	// PrivatePorts has its ports answer only requests with [Port.Header].
	PrivatePorts bool
}

// Mount puts a [Volume] in a sandbox.
type Mount struct {
	// Volume is the volume's name.
	Volume   string `json:"name"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// object is a JSON object of a request.
type object map[string]any

// withTimeout leaves a zero timeout to the server.
func (o object) withTimeout(timeout time.Duration) object {
	if timeout != 0 {
		o["timeout"] = timeout.Seconds()
	}
	return o
}

func (n Network) encode() object {
	rules := object{}
	for host, headers := range n.Headers {
		rules[host] = []object{{"transform": object{"headers": headers}}}
	}
	network := object{"allowOut": n.Allow, "denyOut": n.Deny, "rules": rules}
	if n.PrivatePorts {
		network["allowPublicTraffic"] = false
	}
	return network
}

func (o CreateOptions) encode() object {
	metadata := map[string]string{}
	maps.Copy(metadata, o.Metadata)
	for name, value := range map[string]string{
		"caisson.profile": o.Profile, "caisson.tier": o.Tier,
		"caisson.cpus": strconv.FormatFloat(o.CPUs, 'f', -1, 64), "caisson.memory": strconv.FormatInt(o.Memory, 10),
	} {
		if value != "" && value != "0" {
			metadata[name] = value
		}
	}
	if o.Private {
		metadata["caisson.private"] = "true"
	}
	body := object{
		"templateID": cmp.Or(o.Template, "base"), "metadata": metadata, "envVars": o.Env, "network": o.Network.encode(),
		"volumeMounts": o.Volumes, "autoPause": o.PauseAtDeadline, "autoResume": object{"enabled": o.WakeOnTraffic},
	}
	if o.Network.OnlyAllowed {
		body["allow_internet_access"] = false
	}
	return body.withTimeout(o.Timeout)
}

// once returns a request that takes effect once, however often it is sent.
func (c *Client) once(key, path string, body object) request {
	header := c.keyed()
	header.Set(idempotencyHeader, cmp.Or(key, rand.Text()))
	return request{method: http.MethodPost, path: path, header: header, json: body, repeatable: true}
}

// Create returns a new sandbox, which lives until its timeout or [Sandbox.Kill].
func (c *Client) Create(ctx context.Context, options CreateOptions) (*Sandbox, error) {
	var granted access
	if err := c.call(ctx, c.once(options.IdempotencyKey, "/v2/sandboxes", options.encode()), &granted); err != nil {
		return nil, fmt.Errorf("creating a sandbox: %w", err)
	}
	return c.opened(granted), nil
}
