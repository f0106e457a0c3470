package e2b

import (
	"cmp"
	"math"
	"net/http"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/build"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// UploadPath is followed by a token, which is all that an upload shows.
	UploadPath = "/template-uploads/"
	// linesAtOnce is more than E2B's 100, since its clients wait between pages.
	linesAtOnce = 1000
	// MaxBuildBody bounds the one that starts a build.
	MaxBuildBody = 4 * policy.MiB
)

var logLevels = []string{"debug", "info", "warn", "error"}

func (d door) registerBuilds(mux *http.ServeMux) {
	mux.Handle("POST /v3/templates", d.Keyed(http.StatusAccepted, d.requestBuild))
	mux.Handle("GET /templates/{id}/files/{hash}", d.Keyed(http.StatusCreated, d.offerUpload))
	mux.HandleFunc("PUT "+UploadPath+"{token}", d.uploadForBuild)
	mux.Handle("POST /v2/templates/{id}/builds/{build}", d.Keyed(http.StatusAccepted, d.startBuild))
	mux.Handle("GET /templates/{id}/builds/{build}/status", d.Keyed(http.StatusOK, d.buildStatus))
	mux.Handle("GET /templates/{id}/builds/{build}/logs", d.Keyed(http.StatusOK, d.buildLogs))
}

// BuildRequest is the body of a request for a build.
type BuildRequest struct {
	Name     string   `json:"name"`
	Alias    string   `json:"alias,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	CPUCount float64  `json:"cpuCount,omitempty"`
	MemoryMB int32    `json:"memoryMB,omitempty"`
}

// RequestedBuild is a build that waits for its steps.
type RequestedBuild struct {
	TemplateID string   `json:"templateID"`
	BuildID    string   `json:"buildID"`
	Public     bool     `json:"public"`
	Names      []string `json:"names"`
	Aliases    []string `json:"aliases"`
	Tags       []string `json:"tags"`
}

func (d door) requestBuild(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body BuildRequest
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	t, b, err := d.Control.RequestBuild(r.Context(), by, control.BuildRequest{
		Name: cmp.Or(body.Name, body.Alias), Tags: body.Tags, CPUs: body.CPUCount, Memory: policy.Size(body.MemoryMB) * policy.MiB,
	})
	return RequestedBuild{t.ID, b.ID, t.Public, namesOf(t), []string{t.Name}, b.Tags}, err
}

// UploadOffer says where to put the files of a COPY.
type UploadOffer struct {
	Present bool   `json:"present"`
	URL     string `json:"url"`
}

func (d door) offerUpload(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	present, token, err := d.Control.OfferUpload(r.Context(), by, r.PathValue("id"), r.PathValue("hash"))
	// The caller alone is told, so it misleads none but itself with these headers.
	scheme := "http://"
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https://"
	}
	return UploadOffer{present, scheme + cmp.Or(r.Header.Get("X-Forwarded-Host"), r.Host) + UploadPath + token}, err
}

func (d door) uploadForBuild(w http.ResponseWriter, r *http.Request) {
	if err := d.Control.Upload(r.Context(), r.PathValue("token"), httpio.SteadyBody(w, r)); err != nil {
		d.WriteError(w, r, err)
	}
}

// BuildStart is the body that starts a build.
type BuildStart struct {
	FromImage    string         `json:"fromImage,omitempty"`
	FromTemplate string         `json:"fromTemplate,omitempty"`
	Registry     *RegistryLogin `json:"fromImageRegistry,omitempty"`
	Steps        []build.Step   `json:"steps,omitempty"`
	StartCmd     string         `json:"startCmd,omitempty"`
	ReadyCmd     string         `json:"readyCmd,omitempty"`
	Force        bool           `json:"force,omitempty"`

	// These are Caisson's own. Grants is for an admin.
	Dockerfile *build.DockerfileRequest `json:"caissonDockerfile,omitempty"`
	Grants     policy.OperatorGrants    `json:"caissonGrants,omitzero"`
}

// RegistryLogin is a caller's own credentials for fromImage.
type RegistryLogin struct {
	Type           string `json:"type"`
	Username       string `json:"username"`
	Password       string `json:"password"`
	ServiceAccount string `json:"serviceAccountJson"`
}

func (l *RegistryLogin) login() (image.Login, error) {
	switch {
	case l == nil:
		return image.Login{}, nil
	case l.Type == "registry":
		return image.Login{Username: l.Username, Password: l.Password}, nil
	case l.Type == "gcp":
		return image.Login{Username: "_json_key", Password: l.ServiceAccount}, nil
	}
	return image.Login{}, fault.New(fault.Unsupported,
		"Caisson does not support a registry login of type %.32q; for ECR, give the user AWS and the output of \"aws ecr get-login-password\"", l.Type)
}

func (d door) startBuild(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body BuildStart
	if err := httpio.ReadJSON(w, r, MaxBuildBody, &body); err != nil {
		return nil, err
	}
	login, err := body.Registry.login()
	if err != nil {
		return nil, err
	}
	return nil, d.Control.StartBuild(r.Context(), by, r.PathValue("id"), r.PathValue("build"), control.BuildSpec{
		Dockerfile: body.Dockerfile, FromImage: body.FromImage, FromTemplate: body.FromTemplate, Login: login, Steps: body.Steps,
		Start: body.StartCmd, Ready: body.ReadyCmd, Force: body.Force, Grants: body.Grants,
	})
}

// BuildStatus is how far a build has come, with its log from an offset.
type BuildStatus struct {
	TemplateID string              `json:"templateID"`
	BuildID    string              `json:"buildID"`
	Status     store.BuildStatus   `json:"status"`
	Logs       []string            `json:"logs"`
	LogEntries []control.BuildLine `json:"logEntries"`
	Reason     *BuildFailure       `json:"reason,omitempty"`
}

// BuildFailure is why a build failed.
type BuildFailure struct {
	Message string `json:"message"`
	Step    string `json:"step"`
}

// logQuery is what both routes of a build's log take.
type logQuery struct {
	offset, limit int
	cursor        int64
	level         int
}

func readLogQuery(r *http.Request) (logQuery, error) {
	values := r.URL.Query()
	offset, offsetErr := queryNumber(values, "logsOffset", 0, math.MaxInt64)
	limit, limitErr := queryNumber(values, "limit", linesAtOnce, math.MaxInt64)
	cursor, cursorErr := queryNumber(values, "cursor", 0, math.MaxInt64)
	if err := cmp.Or(offsetErr, limitErr, cursorErr); err != nil {
		return logQuery{}, err
	}
	level := slices.Index(logLevels, cmp.Or(values.Get("level"), logLevels[0]))
	if level < 0 {
		return logQuery{}, fault.New(fault.Invalid, "level must be debug, info, warn or error")
	}
	return logQuery{int(offset), int(min(limit, linesAtOnce)), cursor, level}, nil
}

func (q logQuery) wants(line control.BuildLine) bool {
	return slices.Index(logLevels, line.Level) >= q.level
}

func (d door) buildStatus(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	q, err := readLogQuery(r)
	if err != nil {
		return nil, err
	}
	// The offset counts the lines that the caller was given, so with a level each must be read.
	skipped := 0
	if q.level <= slices.Index(logLevels, "info") {
		skipped = q.offset
	}
	status := BuildStatus{Logs: []string{}, LogEntries: []control.BuildLine{}}
	b, err := d.Control.BuildStatus(r.Context(), by, r.PathValue("id"), r.PathValue("build"), skipped, func(line control.BuildLine) bool {
		if q.wants(line) && len(status.Logs) < q.limit {
			if skipped++; skipped > q.offset {
				status.Logs, status.LogEntries = append(status.Logs, line.Message), append(status.LogEntries, line)
			}
		}
		return len(status.Logs) < q.limit
	})
	if status.TemplateID, status.BuildID, status.Status = b.Template, b.ID, b.Status; b.Status == store.BuildFailed {
		status.Reason = &BuildFailure{b.Reason, b.FailedStep}
	}
	return status, err
}

func (d door) buildLogs(_ http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	q, err := readLogQuery(r)
	if err != nil {
		return nil, err
	}
	backward, lines := r.URL.Query().Get("direction") == "backward", []control.BuildLine{}
	_, err = d.Control.BuildStatus(r.Context(), by, r.PathValue("id"), r.PathValue("build"), 0, func(line control.BuildLine) bool {
		if at := line.Time.UnixMilli(); q.wants(line) && (q.cursor == 0 || at == q.cursor || at < q.cursor == backward) {
			lines = append(lines, line)
		}
		return backward || len(lines) < q.limit
	})
	if backward {
		slices.Reverse(lines)
	}
	return map[string]any{"logs": lines[:min(len(lines), q.limit)]}, err
}
