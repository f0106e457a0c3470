package e2b

import (
	"encoding/json"
	"math"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	defaultTimeout   = 300 * time.Second
	defaultTimeoutV1 = 15 * time.Second
)

// Sandbox is every form in which the API shows one: each has a subset of these fields.
type Sandbox struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`

	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	State      string            `json:"state"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int64             `json:"memoryMB"`
	DiskSizeMB int64             `json:"diskSizeMB"`
	Metadata   map[string]string `json:"metadata"`

	// These are null unless it is paused, and Python's client fails without them.
	PausedRetention *int64     `json:"pausedRetentionSeconds"`
	ExpiresAt       *time.Time `json:"expiresAt"`

	AllowInternet *bool    `json:"allowInternetAccess,omitempty"`
	Network       *Network `json:"network,omitempty"`

	AccessToken  string `json:"envdAccessToken,omitempty"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
}

func listed(record store.Sandbox) Sandbox {
	limits := record.Profile.Limits
	if record.Metadata == nil {
		record.Metadata = map[string]string{}
	}
	return Sandbox{
		SandboxID: record.ID, TemplateID: record.Template, Alias: record.Template, ClientID: record.Node, EnvdVersion: envdVersion,
		StartedAt: record.StartedAt.UTC().Truncate(time.Millisecond), EndAt: record.EndAt.UTC().Truncate(time.Millisecond),
		State: string(record.State), Metadata: record.Metadata,
		CPUCount: int(math.Ceil(limits.CPUs)), MemoryMB: int64(limits.Memory / policy.MiB), DiskSizeMB: int64(limits.Disk / policy.MiB),
	}
}

func withTokens(sandbox control.Sandbox, err error) (any, error) {
	shown := listed(sandbox.Sandbox)
	shown.AccessToken, shown.TrafficToken = sandbox.AccessToken, sandbox.TrafficToken
	if shown.Network = networkOf(sandbox.Asked); sandbox.Asked.NoInternet {
		shown.AllowInternet = new(false)
	}
	return shown, err
}

// CreateRequest is the body of a create.
type CreateRequest struct {
	TemplateID string            `json:"templateID"`
	Timeout    *float64          `json:"timeout,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	EnvVars    map[string]string `json:"envVars,omitempty"`
	CPUCount   float64           `json:"cpuCount,omitempty"`
	MemoryMB   int32             `json:"memoryMB,omitempty"`

	AllowInternet *bool    `json:"allow_internet_access,omitempty"`
	Network       *Network `json:"network,omitempty"`
	// Grants is Caisson's own, for an admin.
	Grants policy.OperatorGrants `json:"caissonGrants,omitzero"`
}

// unsupportedOptions are those of a create that would change what the caller
// gets. Clients send them empty or false unless their user asked.
type unsupportedOptions struct {
	AutoPause  bool `json:"autoPause"`
	AutoResume struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	VolumeMounts []json.RawMessage          `json:"volumeMounts"`
	MCP          map[string]json.RawMessage `json:"mcp"`
	IAM          map[string]json.RawMessage `json:"iam"`
}

func (o unsupportedOptions) check() error {
	for name, asked := range map[string]bool{
		"autoPause": o.AutoPause, "autoResume": o.AutoResume.Enabled, "volumeMounts": len(o.VolumeMounts) > 0,
		"mcp": o.MCP != nil, "iam": len(o.IAM) > 0,
	} {
		if asked {
			return fault.New(fault.Invalid, "Caisson does not support the option %s", name)
		}
	}
	return nil
}

// seconds reads a timeout field.
func seconds(value *float64, absent time.Duration) (time.Duration, error) {
	if value == nil {
		return absent, nil
	}
	if *value < 0 || *value > math.MaxInt32 {
		return 0, fault.New(fault.Invalid, "the timeout must be from 0 to %d seconds", math.MaxInt32)
	}
	return time.Duration(*value * float64(time.Second)), nil
}

func (d door) create(timeoutIfAbsent time.Duration) httpio.KeyedFunc {
	return func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		var body struct {
			CreateRequest
			unsupportedOptions
		}
		if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
			return nil, err
		}
		if err := body.check(); err != nil {
			return nil, err
		}
		timeout, err := seconds(body.Timeout, timeoutIfAbsent)
		if err != nil {
			return nil, err
		}
		network := body.Network.request(body.AllowInternet)
		network.Operator = body.Grants
		return withTokens(d.Control.Create(r.Context(), by, control.CreateRequest{
			Template: body.TemplateID, Timeout: timeout, Metadata: body.Metadata, Env: body.EnvVars,
			CPUs: body.CPUCount, Memory: policy.Size(body.MemoryMB) * policy.MiB, Network: network,
		}))
	}
}

func (d door) get(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return withTokens(d.Control.Get(r.Context(), by, r.PathValue("id")))
}

func (d door) kill(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.Kill(r.Context(), by, r.PathValue("id"))
}

func (d door) connect(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Timeout *float64 `json:"timeout"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	timeout, err := seconds(body.Timeout, defaultTimeout)
	if err != nil {
		return nil, err
	}
	return withTokens(d.Control.Connect(r.Context(), by, r.PathValue("id"), timeout))
}

func (d door) setTimeout(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Timeout *float64 `json:"timeout"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	if body.Timeout == nil {
		return nil, fault.New(fault.Invalid, "the body must give a timeout in seconds")
	}
	timeout, err := seconds(body.Timeout, 0)
	if err != nil {
		return nil, err
	}
	return nil, d.Control.SetTimeout(r.Context(), by, r.PathValue("id"), timeout)
}

func (d door) refresh(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Duration *float64 `json:"duration"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	timeout, err := seconds(body.Duration, defaultTimeoutV1)
	if err == nil {
		_, err = d.Control.Connect(r.Context(), by, r.PathValue("id"), timeout)
	}
	return nil, err
}
