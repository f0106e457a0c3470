package configpath

import "testing"

func TestClassify(t *testing.T) {
	for name, want := range map[string]Kind{
		"CLAUDE.md": Agent, "~/.claude/settings.json": Agent, ".claude": Agent, "a/b/.Cursor/rules/x.mdc": Agent, ".vscode/mcp.json": Agent,
		".vscode/tasks.json": Editor, "app.code-workspace": Editor, ".github//x/../workflows/ci.yml": CI, "sub/.git/hooks/pre-push": Hook,
		"/root/.bashrc": Startup, "/etc/cron.d/job": Startup,
		"etc/cron.d/job": "", "docs/not-claude.md": "", ".github/ISSUE_TEMPLATE/bug.md": "", ".claude/../README.md": "", "": "", ".gitignore": "",
	} {
		if got, found := Classify(name); got != want || found != (want != "") {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}
