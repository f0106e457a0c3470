package control

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
	"github.com/caisson-sandbox/caisson/internal/workspace"
)

const (
	// branchPrefix keeps an agent from making a branch that is taken for another ref, such as origin/main or a tag.
	branchPrefix = "caisson/"
	// workspaceAction is the kind of an apply's approval.
	workspaceAction = "workspace"
)

// Review is a workspace's changes.
type Review struct {
	workspace.Review
	// Stale is set if the sandbox is not there to ask, and this is the last review that was made.
	Stale bool `json:"stale,omitempty"`
}

// ReviewWorkspace takes the changes that a sandbox has made to its workspace so far.
func (c *Control) ReviewWorkspace(ctx context.Context, by Principal, id string) (review Review, err error) {
	err = c.withWorkspace(by, id, func(w *workspace.Workspace) (err error) {
		_, live := c.live.Load(id)
		switch review.Stale = !live; {
		case live:
			review.Review, err = c.receiveChanges(ctx, by, w)
		case w.Latest != "":
			review.Review, err = w.Review(w.Latest)
		case c.stateOf(ctx, id) != store.Ended:
			err = fault.New(fault.Conflict, "the sandbox of workspace %q is a server's: start it with \"caisson serve\"", id)
		default:
			err = fault.New(fault.NotFound, "the sandbox of workspace %q has ended, or belongs to another process, and no review was made of it", id)
		}
		if err != nil {
			return err
		}
		details := audit.Details{"review": review.ID, "files": len(review.Changes), "held": len(review.Held())}
		if err := c.record(by.eventOn(id, "workspace.review", details)); err != nil {
			return err
		}
		return w.Show(by.Name, review.ID)
	})
	return review, err
}

func (c *Control) receiveChanges(ctx context.Context, by Principal, w *workspace.Workspace) (workspace.Review, error) {
	ctx, cancel := withinStep(ctx)
	defer cancel()
	e, err := c.liveEntry(ctx, by, w.ID)
	if err != nil {
		return workspace.Review{}, err
	}
	guest, err := c.enter(ctx, e)
	if err != nil {
		return workspace.Review{}, err
	}
	transfer := wire.Path{Path: path.Join(path.Dir(w.Folder), workspace.TransferFile)}
	defer guest.Remove(ctx, transfer) //nolint:errcheck // the next export replaces it
	if err := guest.runStep(ctx, "list its changes", w.ExportCommand()); err != nil {
		return workspace.Review{}, err
	}
	return w.Receive(ctx, func(to io.Writer) error {
		return guest.ReadFile(ctx, transfer, func(wire.Entry) io.Writer { return to })
	})
}

// WorkspacePatch opens a review's patch, for the caller to close.
func (c *Control) WorkspacePatch(by Principal, id, review string) (*os.File, error) {
	w, err := c.findWorkspace(by, id)
	if err != nil {
		return nil, err
	}
	return w.Patch(review)
}

// ApplyRequest asks that a review become a branch.
type ApplyRequest struct {
	Review  string `json:"review"`
	Branch  string `json:"branch,omitempty"`
	Message string `json:"message,omitempty"`
	// Worktree is an absolute path, which only the operator may give.
	Worktree string `json:"worktree,omitempty"`
}

// ApplyWorkspace makes a new branch and a worktree of a review. It waits for approval if any change is held.
func (c *Control) ApplyWorkspace(ctx context.Context, by Principal, id string, request ApplyRequest) (applied workspace.Applied, err error) {
	err = c.withWorkspace(by, id, func(w *workspace.Workspace) error {
		if request.Review == "" {
			return fault.New(fault.Invalid, "name the review to apply, so that it is the one that was read")
		}
		review, err := w.Review(request.Review)
		if err != nil {
			return err
		}
		to, err := c.destinationOf(by, w, request)
		if err == nil {
			err = w.Check(ctx, review.ID, to)
		}
		if err == nil {
			err = c.approveApply(ctx, by, w, review, to)
		}
		if err == nil {
			err = c.record(by.eventOn(id, "workspace.apply", audit.Details{"review": review.ID, "branch": to.Branch, "held": len(review.Held())}))
		}
		if err != nil {
			return err
		}
		if applied, err = w.Apply(ctx, review.ID, to); err != nil {
			c.note(by.eventOn(id, "workspace.apply_failed", audit.Details{"review": review.ID, "error": outcomeOf(err)}))
		}
		return err
	})
	return appliedFor(by, applied), err
}

func (c *Control) destinationOf(by Principal, w *workspace.Workspace, request ApplyRequest) (workspace.Destination, error) {
	to := workspace.Destination{Branch: request.Branch, Worktree: request.Worktree, Message: request.Message}
	if to.Branch == "" {
		if to.Branch = branchPrefix + w.ID; len(w.Applied) > 0 {
			to.Branch += fmt.Sprint("-", len(w.Applied)+1)
		}
	}
	if !by.IsOperator() {
		to.Branch = branchPrefix + strings.TrimPrefix(to.Branch, branchPrefix)
	}
	switch {
	case to.Worktree == "":
		folder := cmp.Or(c.policy().Workspaces.Repositories[w.Name].Worktrees, w.Repositories[0].Dir+".worktrees")
		name := strings.ReplaceAll(strings.TrimPrefix(to.Branch, branchPrefix), "/", "-")
		if to.Worktree = filepath.Join(folder, name); strings.EqualFold(name, "node_modules") {
			return to, fault.New(fault.Invalid, "Node would load modules from a worktree named %s in all the others: name another branch", name)
		}
	case !by.IsOperator():
		return to, fault.New(fault.Forbidden, "only an admin key can name the worktree's folder, and only one of team %s", DefaultTeam)
	case !filepath.IsAbs(to.Worktree):
		return to, fault.New(fault.Invalid, "the worktree must be an absolute path")
	}
	return to, nil
}

// approveApply asks in the caller's name, and for this once only. The sandbox may be long gone.
func (c *Control) approveApply(ctx context.Context, by Principal, w *workspace.Workspace, review workspace.Review, to workspace.Destination) error {
	held, rule := review.Held(), "the rule for configuration and links"
	if len(held) == 0 && !c.policy().Workspaces.Repositories[w.Name].Ask {
		return nil
	} else if len(held) == 0 {
		rule = "workspaces.repositories." + w.Name + ".ask"
	}
	patch, err := w.Patch(review.ID)
	if err != nil {
		return err
	}
	defer patch.Close()
	var head strings.Builder
	for _, change := range held {
		fmt.Fprintf(&head, "held: %q is %s, and is %s\n", change.Path, change.Status, change.Held)
	}
	fmt.Fprintf(&head, "review: %s\nmessage: %q\n", review.ID, cmp.Or(workspace.CleanMessage(to.Message), review.Message))
	asker := store.Sandbox{ID: w.ID, Team: by.Team, Principal: by.Name, EndAt: time.Now().Add(2 * c.policy().Approvals.Timeout)}
	err = (&supervisor{c, &entry{record: asker}, asker}).Ask(ctx, egress.Action{
		Kind: workspaceAction, Rule: rule, Scope: review.ID, Head: head.String(), Body: io.NewSectionReader(patch, 0, review.PatchSize),
		Summary: fmt.Sprintf("the branch %s in %s (files changed: %d, held: %d)", to.Branch, cmp.Or(w.Name, filepath.Base(w.Repositories[0].Dir)), len(review.Changes), len(held)),
	})
	if err == nil {
		return nil
	}
	if len(held) > 0 {
		rule = fmt.Sprintf("%.200q (%s)", held[0].Path, held[0].Held)
	}
	return fault.New(fault.Forbidden, "nothing was applied: %s needs approval, and %v", rule, err)
}
