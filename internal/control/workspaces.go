package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

const (
	workspaceTimeout = time.Hour
	// workspaceStep bounds each copy, in or out, so that no guest keeps the host's git at work.
	workspaceStep = 15 * time.Minute
	// keptWorkspace is how long a review outlasts its sandbox.
	keptWorkspace = 7 * 24 * time.Hour
	maxWorkspaces = 256
	maxComplaint  = 2000
)

type workspaces struct {
	store workspace.Store
	// canPause is false with no server.
	canPause bool
}

func workspacesOf(config Config) workspaces {
	return workspaces{workspace.Store(filepath.Join(config.DataDir, "workspaces")), config.Node != nil && config.Node.SnapshotDir != ""}
}

// WorkspaceRequest asks for a copy of a repository.
type WorkspaceRequest struct {
	// Repository is a name in the policy, or for the operator an absolute path.
	Repository string `json:"repository"`
	// Sandbox is one that is marked private. Without it, the fields below describe a new one.
	Sandbox  string            `json:"sandbox,omitempty"`
	Template string            `json:"template,omitempty"`
	Seconds  float64           `json:"timeoutSeconds,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"envVars,omitempty"`
	Allow    []string          `json:"allow,omitempty"`
	Packages bool              `json:"packages,omitempty"`
}

// Workspace is a repository's copy, as a caller sees it. Its ID is its sandbox's.
type Workspace struct {
	ID        string `json:"id"`
	Principal string `json:"principal"`
	// Repository is its name, or else its path.
	Repository string      `json:"repository"`
	Folder     string      `json:"folder"`
	Commit     string      `json:"commit,omitempty"`
	State      store.State `json:"state"`
	CreatedAt  time.Time   `json:"createdAt"`
	LeftOut    []string    `json:"leftOut,omitempty"`
	Notices    []string    `json:"notices,omitempty"`
	// Review is the last that the caller was given.
	Review  string              `json:"review,omitempty"`
	Applied []workspace.Applied `json:"applied,omitempty"`
}

func (c *Control) describeWorkspace(ctx context.Context, by Principal, w *workspace.Workspace) Workspace {
	shown := Workspace{
		ID: w.ID, Principal: w.Principal, Repository: cmp.Or(w.Name, w.Repositories[0].Dir), Folder: w.Folder, Commit: w.Repositories[0].Head,
		State: c.stateOf(ctx, w.ID), CreatedAt: w.CreatedAt, LeftOut: w.LeftOut, Notices: w.Notices, Review: w.Seen[by.Name],
	}
	for _, applied := range w.Applied {
		shown.Applied = append(shown.Applied, appliedFor(by, applied))
	}
	return shown
}

// appliedFor keeps the host's paths from all but the operator.
func appliedFor(by Principal, applied workspace.Applied) workspace.Applied {
	if !by.IsOperator() {
		applied.Worktree = ""
	}
	return applied
}

// stateOf also knows the sandboxes of a server on the same data directory.
func (c *Control) stateOf(ctx context.Context, id string) store.State {
	if e, live := c.live.Load(id); live {
		return e.(*entry).read().State
	}
	if shared, err := c.secrets(); err == nil {
		if record, err := shared.Sandbox(ctx, id); err == nil {
			return record.State
		}
	}
	return store.Ended
}

// explainGit gives git's words to the operator, whose paths they are.
func explainGit(by Principal, err error) error {
	if failed, ok := errors.AsType[*workspace.GitError](err); ok && by.IsOperator() {
		return fault.New(fault.Invalid, "%v", failed)
	}
	return err
}

func withinStep(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, workspaceStep, fault.New(fault.TooLarge, "the copy took longer than %s", policy.FormatDuration(workspaceStep)))
}

// findRepository is the one place where a caller's words become a path on the host.
func (c *Control) findRepository(ctx context.Context, by Principal, asked string) (name, top string, err error) {
	if filepath.IsAbs(asked) && by.IsOperator() {
		top, err = workspace.Top(ctx, asked)
		return "", top, err
	}
	if !c.mayCopy(by, asked) {
		c.note(by.event("access.denied", audit.Details{"wanted": "copying a repository", "repository": audit.Text(asked)}))
		return "", "", fault.New(fault.Forbidden, "%.200q is no repository that the policy's workspaces.repositories gives this key, which has %s; only an admin key can name a path, and only one of team %s",
			asked, cmp.Or(strings.Join(c.repositoriesOf(by), ", "), "none"), DefaultTeam)
	}
	named := c.policy().Workspaces.Repositories[asked].Path
	if top, err = workspace.Top(ctx, named); err != nil {
		c.log.Error("a repository of the policy cannot be read", "name", asked, "error", err)
		return "", "", errors.Join(fault.New(fault.Unavailable, "git cannot read workspaces.repositories.%s of the policy; the server's log says why", asked), err)
	}
	if resolved, _ := filepath.EvalSymlinks(named); resolved != top {
		return "", "", fault.New(fault.Unavailable, "workspaces.repositories.%s of the policy is a folder inside a repository, and must be its top", asked)
	}
	return asked, top, nil
}

func (c *Control) mayCopy(by Principal, name string) bool {
	all := c.policy().Workspaces
	repository, named := all.Repositories[name]
	return named && !c.isFront() && (by.IsOperator() || repository.Teams.Has(by.Team) && (by.Role == Admin || slices.Contains(all.NamesFor(by.Name), name)))
}

func (c *Control) repositoriesOf(by Principal) []string {
	names := slices.AppendSeq([]string{}, maps.Keys(c.policy().Workspaces.Repositories))
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return !c.mayCopy(by, name) })
}

func (c *Control) mayHaveWorkspace(by Principal, action string) error {
	err := c.require(by, Agent, action)
	if err == nil && c.isFront() {
		return fault.New(fault.Unsupported, "a cluster has no workspaces, which are copies of repositories on a server's own disk: "+
			"clone the repository inside a sandbox, or run this on the machine that has it, without CAISSON_URL")
	}
	return err
}

// CreateWorkspace copies a repository into a sandbox.
func (c *Control) CreateWorkspace(ctx context.Context, by Principal, request WorkspaceRequest) (_ Workspace, err error) {
	if err := c.mayHaveWorkspace(by, "creating a workspace"); err != nil {
		return Workspace{}, err
	}
	defer func() { err = explainGit(by, err) }()
	name, top, err := c.findRepository(ctx, by, request.Repository)
	if err = cmp.Or(err, c.makeRoomForWorkspace(ctx, by)); err != nil {
		return Workspace{}, err
	}
	id := request.Sandbox
	if id == "" {
		if id, err = c.sandboxForWorkspace(ctx, by, request); err != nil {
			return Workspace{}, err
		}
		defer func() {
			if err != nil {
				_ = c.Kill(context.WithoutCancel(ctx), by, id) // it may have ended by itself
			}
		}()
	} else if request.Template != "" || request.Seconds != 0 || request.Packages || len(request.Metadata)+len(request.Env)+len(request.Allow) > 0 {
		return Workspace{}, fault.New(fault.Invalid, "give a sandbox or the settings of a new one, not both")
	}
	e, err := c.liveEntry(ctx, by, id)
	if err != nil {
		return Workspace{}, err
	}
	// Marking it now would leave open what it has already connected to.
	if e.marks().Private == "" {
		return Workspace{}, fault.New(fault.Invalid, "sandbox %q is not marked private: create it with the metadata %s=true", id, ChoicePrivate)
	}
	w, err := c.workspaces.store.New(id)
	if err != nil {
		return Workspace{}, err
	}
	defer w.Unlock()
	w.Team, w.Principal, w.Node, w.Name = by.Team, by.Name, c.nodeID, name
	if err := c.fillWorkspace(ctx, by, e, w, top); err != nil {
		return Workspace{}, errors.Join(err, w.Remove())
	}
	return c.describeWorkspace(ctx, by, w), nil
}

// sandboxForWorkspace makes one that is paused at its timeout, so that no work is lost to it.
func (c *Control) sandboxForWorkspace(ctx context.Context, by Principal, request WorkspaceRequest) (string, error) {
	if c.node == nil {
		return "", fault.New(fault.Unavailable, "this process runs no sandboxes")
	}
	if request.Seconds < 0 || request.Seconds > 1e9 {
		return "", fault.New(fault.Invalid, "timeoutSeconds must be from 0 to a billion")
	}
	env := workspace.GuestEnv()
	asked := CreateRequest{
		Template: request.Template, Timeout: time.Duration(request.Seconds * float64(time.Second)), Metadata: map[string]string{}, Env: env,
		Network: policy.NetworkRequest{AllowOut: request.Allow, Operator: policy.OperatorGrants{Packages: request.Packages}},
	}
	maps.Copy(env, request.Env)
	maps.Copy(asked.Metadata, request.Metadata)
	asked.Metadata[ChoicePrivate] = "true"
	profile, err := c.admit(by, asked, origin{})
	if err != nil {
		return "", err
	}
	if asked.Timeout = cmp.Or(asked.Timeout, min(workspaceTimeout, profile.Limits.Lifetime)); c.workspaces.canPause && asked.Metadata[ChoiceOneShot] != "true" {
		asked.Lifecycle = store.Lifecycle{PauseAtDeadline: true, WakeFor: asked.Timeout, Retention: keptWorkspace}
	}
	sandbox, err := c.Create(ctx, by, asked)
	return sandbox.ID, err
}

func (c *Control) fillWorkspace(ctx context.Context, by Principal, e *entry, w *workspace.Workspace, top string) error {
	ctx, cancel := withinStep(ctx)
	defer cancel()
	if err := w.Capture(ctx, top); err != nil {
		return err
	}
	root := w.Repositories[0]
	details := audit.Details{"repository": cmp.Or(w.Name, filepath.Base(top)), "commit": root.Head, "tree": root.Base, "submodules": len(w.Repositories) - 1}
	if err := c.record(by.eventOn(w.ID, "workspace.create", details)); err != nil {
		return err
	}
	guest, err := c.enter(ctx, e)
	if err != nil {
		return err
	}
	err = w.Send(ctx, func(archive io.Reader) error {
		written, err := guest.WriteFile(ctx, wire.WriteFile{Path: wire.Path{Path: "~/" + workspace.TransferFile}}, archive)
		w.Folder = path.Join(path.Dir(written.Path), workspace.GuestFolder)
		return cmp.Or(err, checkPath(w.Folder))
	})
	if err == nil {
		err = guest.runStep(ctx, "unpack the repository", w.UnpackCommand())
	}
	if err != nil {
		return err
	}
	return w.Save()
}

// runStep runs a command of Caisson's own, and fails with what it has complained of.
func (g *Guest) runStep(ctx context.Context, purpose string, argv []string) error {
	var complaint []byte
	exit, err := g.Start(ctx, wire.Command{Argv: argv, Timeout: workspaceStep}, node.Watcher{
		Started: func(int) error { return nil },
		Output: func(message wire.Message) error {
			complaint = append(complaint, message.Payload[:min(len(message.Payload), maxComplaint-len(complaint))]...)
			return nil
		},
	})
	if err != nil || exit == (wire.Exit{}) {
		return err
	}
	if exit.Limit != "" {
		complaint = []byte(g.Explain(exit.Limit))
	}
	return &fault.Error{Kind: fault.Conflict, FromGuest: true, Message: "the sandbox could not " + purpose + ": " + strings.TrimSpace(string(complaint))}
}

// makeRoomForWorkspace removes those that are of no more use, and bounds the rest.
func (c *Control) makeRoomForWorkspace(ctx context.Context, by Principal) error {
	c.workspaces.store.Sweep()
	count := 0
	for _, w := range c.workspaces.store.List() {
		// Of another run's sandbox, this one cannot know whether it has ended.
		spent := time.Since(w.UsedAt) > keptWorkspace || w.Node == c.nodeID && w.Latest == ""
		if spent && c.stateOf(ctx, w.ID) == store.Ended && w.Lock() == nil {
			_ = w.Remove() // the next create tries again
			w.Unlock()
		} else if w.Team == by.Team && w.Principal == by.Name {
			count++
		}
	}
	if count >= maxWorkspaces {
		return fault.New(fault.Conflict, "this key has %d workspaces, which is the most: remove some", count)
	}
	return nil
}

// mayUseWorkspace gives an agent its own and an admin its team's, and those only while the policy gives it their repository.
func (c *Control) mayUseWorkspace(by Principal, w *workspace.Workspace) bool {
	if w.Team != by.Team || by.IsOperator() {
		return w.Team == by.Team
	}
	// Under another policy on the same data directory, the name may have meant another.
	named, _ := filepath.EvalSymlinks(c.policy().Workspaces.Repositories[w.Name].Path)
	return (w.Principal == by.Name || by.Role == Admin) && c.mayCopy(by, w.Name) && named == w.Repositories[0].Dir
}

func (c *Control) findWorkspace(by Principal, id string) (*workspace.Workspace, error) {
	if err := c.mayHaveWorkspace(by, "using a workspace"); err != nil {
		return nil, err
	}
	w, err := c.workspaces.store.Read(id)
	if err == nil && !c.mayUseWorkspace(by, w) {
		err = workspace.ErrNone(id)
	}
	return w, err
}

// withWorkspace runs an operation on one of the caller's, which no other changes meanwhile.
func (c *Control) withWorkspace(by Principal, id string, operation func(*workspace.Workspace) error) error {
	w, err := c.findWorkspace(by, id)
	if err == nil {
		err = w.Lock()
	}
	if err != nil {
		return err
	}
	defer w.Unlock()
	return explainGit(by, operation(w))
}

// Workspaces returns those that the caller may use, oldest first.
func (c *Control) Workspaces(ctx context.Context, by Principal) ([]Workspace, error) {
	if err := c.require(by, Agent, "listing workspaces"); err != nil {
		return nil, err
	}
	all := []Workspace{}
	for _, w := range c.workspaces.store.List() {
		if c.mayUseWorkspace(by, w) {
			all = append(all, c.describeWorkspace(ctx, by, w))
		}
	}
	slices.SortFunc(all, func(a, b Workspace) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return all, nil
}

// Workspace returns one of those.
func (c *Control) Workspace(ctx context.Context, by Principal, id string) (Workspace, error) {
	w, err := c.findWorkspace(by, id)
	if err != nil {
		return Workspace{}, err
	}
	return c.describeWorkspace(ctx, by, w), nil
}

// Repositories returns the names that the caller may copy.
func (c *Control) Repositories(by Principal) ([]string, error) {
	if err := c.require(by, Agent, "listing repositories"); err != nil {
		return nil, err
	}
	return c.repositoriesOf(by), nil
}

// RemoveWorkspace kills its sandbox and drops its reviews. Branches and worktrees stay.
func (c *Control) RemoveWorkspace(ctx context.Context, by Principal, id string) error {
	return c.withWorkspace(by, id, func(w *workspace.Workspace) error {
		if _, live := c.live.Load(id); live {
			if err := c.Kill(ctx, by, id); err != nil && !fault.Is(err, fault.NotFound) {
				return err
			}
		} else if c.stateOf(ctx, id) != store.Ended {
			return fault.New(fault.Conflict, "the sandbox of workspace %q is a server's: start it with \"caisson serve\"", id)
		}
		c.note(by.eventOn(id, "workspace.remove", nil))
		return w.Remove()
	})
}
