package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

func (a *app) auditCommand() *cobra.Command {
	checkpoint := a.auditReader("checkpoint", "Print a signed checkpoint of the whole log, to keep elsewhere", 0,
		func(ctx context.Context, client *apiclient.Client, _ []string) error {
			latest, err := client.AuditCheckpoint(ctx)
			fmt.Print(printableLines(latest.Note))
			return err
		})
	key := a.auditReader("key", "Print the public key that checkpoints and exports are signed with", 0,
		func(ctx context.Context, client *apiclient.Client, _ []string) error {
			latest, err := client.AuditCheckpoint(ctx)
			if err == nil {
				fmt.Println(printable(latest.Key))
			}
			return err
		})
	sinks := a.serverCommand("sinks", "Show how far each of the server's sinks has got", 0, printSinks)
	return group("audit", "Read, export and verify the audit log",
		a.auditTailCommand(), a.auditQueryCommand(), a.auditVerifyCommand(), a.auditExportCommand(), checkpoint, key, sinks)
}

// auditReader is a dataCommand that may take as long as the log is large, and makes no log where there is none.
func (a *app) auditReader(use, short string, count int, run clientFunc) *cobra.Command {
	return clientCommand(a.withAudit, use, short, count, run)
}

func (a *app) withAudit(ctx context.Context, use func(context.Context, *apiclient.Client) error) error {
	if _, err := os.Stat(a.dirs.Audit()); errors.Is(err, os.ErrNotExist) && os.Getenv(urlVariable) == "" {
		return fmt.Errorf("there is no audit log in %s: pass --data, or set %s and %s", a.dirs.Data, urlVariable, keyVariable)
	}
	return a.withData(ctx, func(_ context.Context, client *apiclient.Client) error { return use(ctx, client) })
}

func printSinks(ctx context.Context, client *apiclient.Client, _ []string) error {
	sinks, err := client.AuditSinks(ctx)
	if err != nil {
		return err
	}
	latest, err := client.AuditCheckpoint(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{{"SINK", "KIND", "DELIVERED", "BEHIND", "ERROR"}}
	for i, s := range sinks {
		rows = append(rows, []string{strconv.Itoa(i + 1), s.Kind, fmt.Sprint(s.Delivered), fmt.Sprint(max(0, latest.Size-s.Delivered)), s.Error})
	}
	return printTable(rows)
}

func (a *app) auditExportCommand() *cobra.Command {
	var team, out string
	cmd := a.auditReader("export SANDBOX", "Write one sandbox's record with proofs, which can be verified anywhere", 1,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			if args[0] == "" {
				return errors.New("the sandbox's ID is empty")
			}
			toStdout := out == "" || out == "-"
			if toStdout && term.IsTerminal(int(os.Stdout.Fd())) {
				return errors.New("an export must be kept byte for byte: pass --out FILE, or redirect the output")
			}
			export, err := client.ExportAudit(ctx, team, args[0])
			if err != nil {
				return err
			}
			defer export.Close()
			if toStdout {
				_, err = io.Copy(os.Stdout, export)
				return err
			}
			return saveExport(export, out)
		})
	cmd.Flags().StringVarP(&out, "out", "o", "", "the `file` to write (default: standard output)")
	cmd.Flags().StringVar(&team, "team", "", teamFlagUsage)
	return cmd
}

func saveExport(export io.Reader, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--out: %s is not a plain file", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	defer file.Cleanup() //nolint:errcheck // it is only a temporary name
	if _, err := io.Copy(file, export); err != nil {
		return fmt.Errorf("the export was cut short: %w", err)
	}
	return file.CloseAtomicallyReplace()
}
