package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/precheck"
)

// codeScan is one run of caisson scan code.
type codeScan struct {
	finding.Report
	// language is that of --lang.
	language precheck.Language
}

func (a *app) scanCodeCommand() *cobra.Command {
	var code, lang string
	cmd := &cobra.Command{
		Use:   "code [FILE | FOLDER | -]... | -c CODE",
		Short: "Check Python, JavaScript, TypeScript and shell without running it",
		Long: `Check Python, JavaScript, TypeScript and shell for download-and-run, reverse shells,
destructive commands, miners and writes to agent configuration. Nothing is run.

It is advice: code that sets out to mislead it can. The sandbox is the boundary.`,
		Example: `  caisson scan code install.sh src/
  caisson scan code --lang bash -c 'rm -rf build'
  caisson scan code --sarif . > findings.sarif`,
	}
	out := addScanFlags(cmd)
	cmd.Flags().StringVarP(&code, "code", "c", "", "the `code` to check")
	cmd.Flags().StringVar(&lang, "lang", "", "the `language` of -c, stdin and named files: "+languageNames+" (default: by name and content)")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		s := codeScan{finding.Report{Scanner: "code", Unit: "file"}, precheck.Named(lang)}
		switch inline := cmd.Flags().Changed("code"); {
		case lang != "" && s.language == "":
			return fmt.Errorf("--lang %q is not supported: use %s", lang, languageNames)
		case inline && len(paths) > 0:
			return errors.New("give -c CODE or paths, not both")
		case inline:
			s.checkNameless(code)
		case len(paths) == 0 && term.IsTerminal(int(os.Stdin.Fd())):
			return errors.New("say what to check: a FILE, a FOLDER, -c CODE, or - for stdin")
		case len(paths) == 0:
			paths = []string{"-"}
		}
		for _, path := range paths {
			s.fail(path, s.checkPath(path))
		}
		return out.finish(s.Report)
	}
	return cmd
}

func (s *codeScan) fail(path string, err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if err != nil {
		s.Failures = append(s.Failures, fmt.Sprintf("%s: %v", path, err))
	}
}

func (s *codeScan) check(name, code string, languages ...precheck.Language) {
	s.Scanned++
	for _, language := range languages {
		found := precheck.Check(language, code)
		for i := range found {
			found[i].File = name
		}
		finding.Quote(found, code)
		s.Findings = append(s.Findings, found...)
		if len(found) > 0 {
			return
		}
	}
}

func (s *codeScan) checkNameless(code string) {
	if s.Unit = "input"; s.language != "" {
		s.check("", code, s.language)
		return
	}
	languages := precheck.Guess(code)
	s.Preface = []string{"Read as " + strings.ReplaceAll(strings.Trim(fmt.Sprint(languages), "[]"), " ", " and as ") + "; --lang chooses."}
	s.check("", code, languages...)
}

func (s *codeScan) checkPath(path string) error {
	if path == "-" {
		code, err := io.ReadAll(io.LimitReader(os.Stdin, precheck.MaxSize+1))
		if err == nil {
			s.checkNameless(string(code))
		}
		return err
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return cmp.Or(err, s.checkFile(path, true))
	}
	before := s.Scanned
	// The slash has a link to a folder followed. Links within it are not.
	err := filepath.WalkDir(path+"/", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			err = s.checkFile(name, false)
		}
		s.fail(name, err)
		return nil
	})
	if err == nil && s.Scanned == before {
		return errors.New("it holds no " + languageNames)
	}
	return err
}

// checkFile passes over a file in no known language, unless the user named it.
func (s *codeScan) checkFile(name string, named bool) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 256))
	language := precheck.LanguageOf(name, string(start))
	if named {
		language = cmp.Or(s.language, language)
	}
	switch {
	case err != nil, language == "" && !named:
		return err
	case language == "":
		return errors.New("its name does not tell its language: pass --lang " + languageNames)
	}
	rest, err := io.ReadAll(io.LimitReader(file, precheck.MaxSize))
	if err == nil {
		s.check(name, string(start)+string(rest), language)
	}
	return err
}
