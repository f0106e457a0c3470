package policy

import (
	"os"
	"reflect"
	"slices"
	"testing"
)

// A key that is in neither list could be copied at the start, and a reload would then ignore it in silence.
func TestEveryKeyIsKnownToReloadOrToNeedARestart(t *testing.T) {
	reloads := []string{"Approvals", "Alerts", "Images", "Workspaces", "Volumes", "MCP", "Console", "File", "Digest", "defaultProfile", "profiles"}
	for field := range reflect.TypeFor[Policy]().Fields() {
		var p Policy
		waits := slices.ContainsFunc(restartSettings, func(s restartSetting) bool {
			return reflect.TypeOf(s.of(&p)).Elem() == field.Type
		})
		if waits == slices.Contains(reloads, field.Name) {
			t.Errorf("%s must be either in restartSettings or, if it is read at each use, in this test's list", field.Name)
		}
	}
}

func TestAReloadFindsNoChangeInAFileThatWasNamedByARelativePath(t *testing.T) {
	t.Chdir(t.TempDir())
	const source = "version: 1\nnetwork: {ca_file: ca.pem}\nclassifier: {url: 'http://127.0.0.1:1/', token_file: token}\n"
	must(t, os.WriteFile("policy.yaml", []byte(source), 0o600))
	running, err := Load("policy.yaml")
	must(t, err)
	again, err := Load(running.File)
	must(t, err)
	if _, needRestart, err := again.Replacing(running); err != nil || needRestart != nil {
		t.Errorf("got %q for a restart, %v", needRestart, err)
	}
}

func TestAReloadKeepsWhatNeedsARestart(t *testing.T) {
	running, err := Parse([]byte("version: 1\nclassifier: {url: 'http://127.0.0.1:1/'}\n"))
	must(t, err)
	file, err := Parse([]byte("version: 1\nimages: {max_size: 1GiB, require_digest: true}\n"))
	must(t, err)
	next, needRestart, err := file.Replacing(running)
	must(t, err)
	if len(needRestart) != 2 || next.Classifier != running.Classifier || next.Images.Limits() != running.Images.Limits() || !next.Images.requireDigest {
		t.Errorf("got %+v, and %q for a restart", next, needRestart)
	}

	file, err = Parse([]byte("version: 1\nclassifier: {url: 'http://127.0.0.1:1/'}\nprofiles: {standard: {guard: {classifier: block}}}\n"))
	must(t, err)
	if _, _, err := file.Replacing(Default()); err == nil {
		t.Error("a profile may block by a classifier that is not running")
	}
}
