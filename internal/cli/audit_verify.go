package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
)

// checkpointReach is how much of the end of a sink's file is searched for a checkpoint.
const checkpointReach = 8 << 20

type verifyFlags struct {
	key, checkpoint string
	json            bool
}

func (a *app) auditVerifyCommand() *cobra.Command {
	var f verifyFlags
	cmd := &cobra.Command{
		Use:   "verify [EXPORT | FOLDER]",
		Short: "Check an export, or a whole log",
		Long: `Check an export, a copy of a log's folder, or with no argument the data directory's log.

An export or a copy needs neither a server nor a data directory. The exit
status is 0 only if all is as it was signed.`,
		Example: `  caisson audit verify --checkpoint yesterday.txt
  caisson audit verify sandbox.jsonl --key caisson.pub`,
		Args: cobra.MaximumNArgs(1),
		// Only the data directory's own log needs that to be found.
		PersistentPreRunE: func(_ *cobra.Command, args []string) (err error) {
			if len(args) == 0 {
				a.dirs, err = home.Find(a.dataFlag)
			}
			return err
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			trust, err := f.trust(cmd)
			if err != nil {
				return err
			}
			if len(args) == 0 {
				return a.verifyOwnLog(cmd.Context(), f, trust)
			}
			if info, err := os.Stat(args[0]); err != nil || !info.IsDir() {
				return f.verifyExport(args[0], trust)
			}
			folder := args[0]
			if info, err := os.Stat(filepath.Join(folder, "audit")); err == nil && info.IsDir() {
				folder = filepath.Join(folder, "audit")
			}
			return f.verifyFolder(cmd.Context(), folder, trust)
		},
	}
	cmd.Flags().StringVar(&f.key, "key", "", "the public `key` that must have signed it, or a file that holds it")
	cmd.Flags().StringVar(&f.checkpoint, "checkpoint", "", "a `file` with an earlier checkpoint that the log must extend, or a file sink")
	cmd.Flags().BoolVar(&f.json, "json", false, "print the result as JSON")
	return cmd
}

// trust refuses a flag that is given empty, as by an unset variable, rather than checking less.
func (f verifyFlags) trust(cmd *cobra.Command) (trust audit.Trust, err error) {
	if cmd.Flags().Changed("key") {
		if trust.Key = strings.TrimSpace(f.key); audit.CheckKey(trust.Key) != nil {
			content, err := readEnd(f.key, 4096)
			if err != nil {
				return trust, errors.New(`--key is neither a public key as "caisson audit key" prints it, nor a file that can be read`)
			}
			trust.Key = strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff"))
		}
		if err := audit.CheckKey(trust.Key); err != nil {
			return trust, fmt.Errorf("--key: %w", err)
		}
	}
	if cmd.Flags().Changed("checkpoint") {
		content, err := readEnd(f.checkpoint, checkpointReach)
		if err == nil {
			trust.Checkpoint, err = audit.FindCheckpoint(content)
		}
		if err != nil {
			return trust, fmt.Errorf("--checkpoint: %w", err)
		}
	}
	return trust, nil
}

func readEnd(path string, most int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	_, _ = file.Seek(-most, io.SeekEnd) // a short file or a pipe is read from its start
	return io.ReadAll(io.LimitReader(file, most))
}

// verifyOwnLog reads the files itself where it can, and so takes no server's word.
func (a *app) verifyOwnLog(ctx context.Context, f verifyFlags, trust audit.Trust) error {
	if os.Getenv(urlVariable) != "" {
		return a.withAudit(ctx, func(ctx context.Context, client *apiclient.Client) error {
			verdict, err := client.VerifyAudit(ctx, trust)
			if err != nil {
				return err
			}
			return f.printVerdict(verdict)
		})
	}
	// A server is about to sign what is left anyway, and a log with no key yet is from before logs were signed.
	if a.dirs.ServerURL(0) != "" || !a.dirs.HasKey(control.AuditKey) && trust == (audit.Trust{}) {
		_ = a.withAudit(ctx, func(ctx context.Context, client *apiclient.Client) error { // the check says what is wrong
			_, err := client.AuditCheckpoint(ctx)
			return err
		})
	}
	if keyFile, err := os.ReadFile(a.dirs.KeyFile(control.AuditKey)); err == nil && trust.Key == "" {
		trust.Key = audit.PublicKeyIn(keyFile)
	}
	return f.verifyFolder(ctx, a.dirs.Audit(), trust)
}

func (f verifyFlags) verifyFolder(ctx context.Context, folder string, trust audit.Trust) error {
	if files, _ := os.ReadDir(folder); len(files) == 0 { // the message is the same
		return fmt.Errorf("there is no audit log in %s", folder)
	}
	verdict, err := audit.VerifyLog(ctx, folder, trust)
	if err != nil {
		return err
	}
	if trust.Key == "" && len(verdict.Problems) == 0 {
		warnUnpinned()
	}
	return f.printVerdict(verdict)
}

func warnUnpinned() {
	warn("no --key was given, so this shows only that it is whole under the key that it names itself")
}

func (f verifyFlags) printVerdict(v audit.Verdict) (err error) {
	if len(v.Problems) > 0 {
		err = exitStatus(1)
	}
	if f.json {
		return errors.Join(printJSON(v), err)
	}
	for _, problem := range v.Problems {
		fmt.Println("FAILED:", printable(problem))
	}
	if err != nil {
		return err
	}
	fmt.Printf("ok: %d records are as they were signed\nkey: %s\n", v.Size-v.PrunedBefore, printable(v.Key))
	if v.PrunedBefore > 0 {
		fmt.Printf("the %d before them were pruned, as the log records\n", v.PrunedBefore)
	}
	if v.AdoptedBefore > v.PrunedBefore {
		fmt.Printf("those before record %d lay unsigned for a time, as in a log from an older Caisson\n", v.AdoptedBefore)
	}
	if v.Unsealed > 0 {
		fmt.Printf("%d later records are not signed yet\n", v.Unsealed)
	}
	if f.checkpoint == "" {
		fmt.Println("a cut tail shows only against a checkpoint that was kept elsewhere: pass --checkpoint")
	} else {
		fmt.Printf("it extends the outside checkpoint of %d records\n", v.OutsideSize)
	}
	return nil
}

func (f verifyFlags) verifyExport(path string, trust audit.Trust) (err error) {
	if trust.Checkpoint != "" {
		return errors.New("--checkpoint is for a whole log: an export carries its own, and its signature shows a cut")
	}
	file, err := openInput(path)
	if err != nil {
		return err
	}
	defer file.Close()
	export, err := audit.VerifyExport(file, trust.Key)
	if found, damaged := errors.AsType[*audit.Damage](err); damaged {
		return f.printVerdict(audit.Verdict{Problems: []string{found.What}})
	}
	if err != nil {
		return err
	}
	if trust.Key == "" {
		warnUnpinned()
	}
	if f.json {
		return printJSON(struct {
			Problems []string `json:"problems"`
			audit.Exported
		}{[]string{}, export})
	}
	fmt.Printf("ok: %d records of sandbox %s, in a log of %d\nkey: %s\n", export.Records, printable(export.Sandbox), export.Size, printable(export.Key))
	if !export.Created {
		fmt.Println("its first records had been pruned")
	}
	if !export.Ended {
		fmt.Println("its end is not among them: it had not ended when it was exported, or its run was killed")
	}
	return nil
}
