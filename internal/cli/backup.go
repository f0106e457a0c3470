//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/backup"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/isolation"
)

func (a *app) backupCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the data directory to one archive, while the server runs or not",
		Long: `Write the data directory to one archive, while the server runs or not. FILE may be - for stdout.

The archive is not encrypted, and holds the keys: whoever has it can act as the admin, read the stored
secrets and sign the audit log. Sandboxes that are running are not in it; "caisson drain" pauses them.`,
		Example: "  caisson backup caisson.tar.zst",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := errors.Join(a.checkOwnData(), a.dirs.CheckWhole()); err != nil {
				return err
			}
			if _, err := os.Stat(a.dirs.Audit()); err != nil {
				return fmt.Errorf("%s is no data directory of Caisson's: pass --data", a.dirs.Data)
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			summary, err := a.writeBackup(ctx, args[0], force)
			if err != nil {
				return err
			}
			describeBackup("backed up", summary)
			warn("the backup holds the server's keys, unencrypted: keep it as you would those")
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace the file, once the new archive is whole")
	return cmd
}

// checkOwnData keeps root from leaving files in the data directory that its server cannot use.
func (a *app) checkOwnData() error {
	if os.Getenv(urlVariable) != "" && a.dataFlag == "" {
		return fmt.Errorf("this works on a data directory of this host, and not through %s: unset that, or pass --data", urlVariable)
	}
	if info, err := os.Stat(a.dirs.Data); err == nil {
		if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
			return fmt.Errorf("%s belongs to another account: run this as the server's, as with sudo -u '#%d'", a.dirs.Data, owner)
		}
	}
	return nil
}

func (a *app) writeBackup(ctx context.Context, file string, force bool) (summary backup.Summary, _ error) {
	write := func(to io.Writer) (backup.Summary, error) {
		a.noteInAudit("backup.create", audit.Details{"file": file})
		return backup.Write(ctx, a.dirs, version, to)
	}
	if file == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return summary, errors.New("an archive is not for a terminal: name a file, or redirect stdout")
		}
		return write(os.Stdout)
	}
	if info, err := os.Lstat(file); err == nil && !info.Mode().IsRegular() {
		return summary, fmt.Errorf("%s is not a plain file: name one, or - for stdout", file)
	} else if err == nil && !force {
		return summary, fmt.Errorf("%s exists: pass --force to replace it", file)
	}
	folder, err := filepath.Abs(filepath.Dir(file))
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if err != nil {
		return summary, err
	}
	data, _ := filepath.EvalSymlinks(a.dirs.Data) // it has been seen
	if below, err := filepath.Rel(data, folder); err == nil && filepath.IsLocal(below) {
		return summary, errors.New("the archive cannot be inside the data directory")
	}
	draft, err := renameio.NewPendingFile(file, renameio.WithTempDir(folder), renameio.WithPermissions(0o600))
	if err != nil {
		return summary, err
	}
	defer draft.Cleanup() //nolint:errcheck // it does nothing once the file has its name
	if summary, err = write(draft); err != nil {
		return summary, err
	}
	return summary, draft.CloseAtomicallyReplace()
}

// noteInAudit only warns of a failure, since a log that is damaged is a reason to back up and not to refuse.
func (a *app) noteInAudit(action string, details audit.Details) {
	log, err := audit.Open(a.dirs.Audit(), audit.Options{
		Key: func(generate func() ([]byte, error)) ([]byte, error) {
			return a.dirs.EnsureKey(control.AuditKey, generate)
		},
	})
	if err == nil {
		details["uid"] = os.Geteuid()
		err = errors.Join(log.Record(audit.Event{Action: action, Team: control.DefaultTeam, Details: details}), log.Close())
	}
	if err != nil {
		warn("warning: this is not in the audit log: %v", err)
	}
}

func (a *app) restoreCommand() *cobra.Command {
	var checkOnly bool
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty data directory from a backup",
		Long: `Fill an empty data directory from a backup. FILE may be - for stdin.

Run it as the server's account. If the archive is damaged, the directory is left as it was.`,
		Example: "  caisson restore --data /var/lib/caisson caisson.tar.zst",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			from := os.Stdin
			if args[0] != "-" {
				if from, err = os.Open(args[0]); err != nil {
					return err
				}
				defer from.Close()
			}
			if info, err := from.Stat(); err == nil && info.IsDir() {
				return fmt.Errorf("%s is a folder: name the archive, and pass the data directory as --data", args[0])
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			if checkOnly {
				summary, err := backup.Check(ctx, from)
				if err == nil {
					describeBackup("the backup is whole, with", summary)
				}
				return err
			}
			if err := a.checkOwnData(); err != nil {
				return err
			}
			uid, gid := isolation.VolumeOwner()
			summary, err := backup.Restore(ctx, from, a.dirs, backup.Owner{UID: uid, GID: gid})
			if err != nil {
				return err
			}
			a.noteInAudit("backup.restore", audit.Details{"file": args[0], "createdAt": summary.CreatedAt})
			describeBackup("restored", summary)
			warn("keys that were revoked after the backup work again: check \"caisson key ls\" once the server runs")
			return nil
		},
	}
	cmd.Flags().BoolVar(&checkOnly, "check", false, "only check that the archive is whole")
	return cmd
}

func describeBackup(verb string, s backup.Summary) {
	warn("%s %d files (%s) as of %s; sandboxes: %d, snapshots: %d, volumes: %d",
		verb, s.Files, humanize.IBytes(uint64(s.Bytes)), s.CreatedAt.Format(time.RFC3339), s.Saved, s.Snapshots, s.Volumes)
	if s.Unsaved > 0 {
		warn("warning: sandboxes that were running, whose present state is not in the backup: %d", s.Unsaved)
	}
	for _, warning := range s.Warnings {
		warn("warning: %s", warning)
	}
}
