package e2b

import (
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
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

	Lifecycle    Lifecycle              `json:"lifecycle"`
	VolumeMounts []control.MountRequest `json:"volumeMounts,omitempty"`
	// These are null unless a retention is set, and Python's client fails without them.
	PausedRetention *int64     `json:"pausedRetentionSeconds"`
	ExpiresAt       *time.Time `json:"expiresAt"`
	// Notice, which is Caisson's own, says that it has less of its state than its owner would expect.
	Notice string `json:"caissonNotice,omitempty"`

	Domain        string   `json:"domain,omitempty"`
	AllowInternet *bool    `json:"allowInternetAccess,omitempty"`
	Network       *Network `json:"network,omitempty"`

	AccessToken  string `json:"envdAccessToken,omitempty"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
}

// Lifecycle is what becomes of a sandbox at its deadline.
type Lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func listed(record store.Sandbox) Sandbox {
	limits := record.Profile.Limits
	if record.Metadata == nil {
		record.Metadata = map[string]string{}
	}
	shown := Sandbox{
		SandboxID: record.ID, TemplateID: record.Template, Alias: record.Template, ClientID: record.Node, EnvdVersion: envdVersion,
		StartedAt: record.StartedAt.UTC().Truncate(time.Millisecond), EndAt: record.EndAt.UTC().Truncate(time.Millisecond),
		State: string(record.State), Metadata: record.Metadata,
		CPUCount: int(math.Ceil(limits.CPUs)), MemoryMB: int64(limits.Memory / policy.MiB), DiskSizeMB: int64(limits.Disk / policy.MiB),
		Lifecycle: Lifecycle{"kill", record.Lifecycle.WakeFor > 0}, Notice: record.Notice,
	}
	if record.Lifecycle.PauseAtDeadline {
		shown.Lifecycle.OnTimeout = "pause"
	}
	if retention := record.Lifecycle.Retention; retention > 0 {
		shown.PausedRetention = new(int64(retention.Seconds()))
	}
	if at, expires := record.ExpiresAt(); expires {
		shown.ExpiresAt = new(at.UTC().Truncate(time.Millisecond))
	}
	for _, mount := range record.Mounts {
		shown.VolumeMounts = append(shown.VolumeMounts, control.MountRequest{Name: mount.Name, Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	return shown
}

func (d door) withTokens(sandbox control.Sandbox) Sandbox {
	shown := listed(sandbox.Sandbox)
	shown.AccessToken, shown.TrafficToken, shown.Domain = sandbox.AccessToken, sandbox.TrafficToken, d.Domain
	if shown.Network = networkOf(sandbox.Asked); sandbox.Asked.NoInternet {
		shown.AllowInternet = new(false)
	}
	return shown
}

// CreateRequest is the body of a create.
type CreateRequest struct {
	TemplateID string            `json:"templateID"`
	Timeout    *float64          `json:"timeout,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	EnvVars    map[string]string `json:"envVars,omitempty"`
	CPUCount   float64           `json:"cpuCount,omitempty"`
	MemoryMB   int32             `json:"memoryMB,omitempty"`

	AllowInternet *bool                  `json:"allow_internet_access,omitempty"`
	Network       *Network               `json:"network,omitempty"`
	VolumeMounts  []control.MountRequest `json:"volumeMounts,omitempty"`

	AutoPause       bool  `json:"autoPause,omitempty"`
	AutoPauseMemory *bool `json:"autoPauseMemory,omitempty"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume,omitzero"`
	PausedRetention *float64 `json:"pausedRetentionSeconds,omitempty"`

	// Grants is Caisson's own, for an admin.
	Grants policy.OperatorGrants `json:"caissonGrants,omitzero"`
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

// ParseCreate reads the body of a create.
func ParseCreate(encoded []byte, timeoutIfAbsent time.Duration) (request control.CreateRequest, err error) {
	var body struct {
		CreateRequest
		// Only its names count: the settings of a server are the operator's.
		MCP map[string]json.RawMessage `json:"mcp"`
		IAM map[string]json.RawMessage `json:"iam"`
	}
	if len(encoded) > 0 {
		if err := httpio.DecodeJSON(encoded, &body); err != nil {
			return request, err
		}
	}
	if len(body.IAM) > 0 {
		return request, fault.New(fault.Invalid, "Caisson does not support the option iam")
	}
	request = control.CreateRequest{
		Template: body.TemplateID, Metadata: body.Metadata, Env: body.EnvVars, CPUs: body.CPUCount, Memory: policy.Size(body.MemoryMB) * policy.MiB,
		Network: body.Network.Request(body.AllowInternet), Mounts: body.VolumeMounts, MCP: slices.Sorted(maps.Keys(body.MCP)),
		Lifecycle: store.Lifecycle{PauseAtDeadline: body.AutoPause, FilesOnly: body.AutoPause && isFalse(body.AutoPauseMemory)},
	}
	if request.Network.Operator = body.Grants; body.AutoResume.Enabled {
		request.Lifecycle.WakeFor = defaultTimeout
	}
	if request.Timeout, err = seconds(body.Timeout, timeoutIfAbsent); err == nil {
		request.Lifecycle.Retention, err = retention(body.PausedRetention)
	}
	return request, err
}

func (d door) create(timeoutIfAbsent time.Duration) httpio.KeyedFunc {
	return func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		body, err := httpio.ReadBody(w, r, maxControlBody)
		if err != nil {
			return nil, err
		}
		request, err := ParseCreate(body, timeoutIfAbsent)
		if err != nil {
			return nil, err
		}
		request.Key = r.Header.Get(IdempotencyHeader)
		created, err := d.Control.Create(r.Context(), by, request)
		return d.withTokens(created), err
	}
}

func (d door) get(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	found, err := d.Control.Get(r.Context(), by, r.PathValue("id"))
	return d.withTokens(found), err
}

func (d door) kill(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	return nil, d.Control.Kill(r.Context(), by, r.PathValue("id"))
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
	return nil, d.Control.SetTimeout(r.Context(), by, r.PathValue("id"), timeout, false)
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
		err = d.Control.SetTimeout(r.Context(), by, r.PathValue("id"), timeout, true)
	}
	return nil, err
}
