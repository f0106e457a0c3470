// Package configpath knows the files whose content an agent, an editor, CI,
// git or a login obeys without anyone running them on purpose.
package configpath

import (
	"path"
	"strings"
)

// Kind says what obeys a file. It reads well before the word "configuration".
type Kind string

// The kinds of configuration.
const (
	Agent   Kind = "agent"
	Editor  Kind = "editor"
	CI      Kind = "CI"
	Hook    Kind = "hook"
	Startup Kind = "start-up"
)

// Group is the paths of one kind.
type Group struct {
	Kind Kind
	// Paths are in lower case. Each matches at any depth, with all that is
	// below it, unless it starts with a slash and so at the root.
	Paths []string
}

// Groups lists all that Classify knows. The first match counts.
var Groups = []Group{
	{Agent, []string{
		"agents.md", "agents.override.md", "agent.md", "claude.md", "claude.local.md", "gemini.md", "qwen.md", "skill.md",
		".agents", ".claude", ".claude.json", ".claude-plugin", ".codex", ".gemini", ".qwen", ".amazonq", ".augment", ".junie", ".kiro",
		".cursor", ".cursorrules", ".cursorignore", ".windsurf", ".windsurfrules", ".codeium", ".continue", ".trae",
		".cline", ".clinerules", ".roo", ".roorules", ".roomodes", ".kilocode", ".goosehints", ".openhands", ".opencode",
		"opencode.json", "opencode.jsonc", ".aider.conf.yml", ".config/goose", ".config/opencode", ".config/claude",
		".mcp.json", "mcp.json", "mcp_config.json", "cline_mcp_settings.json", "claude_desktop_config.json", "/etc/claude-code",
		".github/copilot-instructions.md", ".github/instructions", ".github/prompts", ".github/chatmodes", ".github/agents",
		".github/skills", ".github/hooks", ".copilot",
	}},
	{Editor, []string{
		".vscode", ".idea", ".run", ".zed", ".fleet", ".helix", ".devcontainer", ".devcontainer.json", ".gitpod.yml",
		".vimrc", ".exrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".config/code/user",
	}},
	{CI, []string{
		".github/workflows", ".github/actions", ".github/dependabot.yml", "codeowners", ".gitlab-ci.yml", ".gitlab/ci", ".circleci",
		".buildkite", ".travis.yml", ".drone.yml", ".woodpecker", ".woodpecker.yml", ".woodpecker.yaml", ".forgejo/workflows",
		".gitea/workflows", ".tekton", ".teamcity", ".cirrus.yml", ".ci", "jenkinsfile", "azure-pipelines.yml", "azure-pipelines.yaml",
		"bitbucket-pipelines.yml", "appveyor.yml", ".appveyor.yml", "cloudbuild.yaml", "cloudbuild.yml", "buildspec.yml",
	}},
	{Hook, []string{
		".git/hooks", ".git/config", ".gitconfig", ".config/git/config", ".gitmodules", ".gitattributes", ".lfsconfig", ".githooks", ".husky",
		".pre-commit-config.yaml", ".pre-commit-config.yml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", ".lefthook.yaml",
		"lefthook.toml", "lefthook.json", ".lefthook.toml", ".lefthook.json", ".config/lefthook.yml", ".config/lefthook.yaml",
		"lefthook-local.yml", ".lefthook", ".overcommit.yml", ".huskyrc", ".huskyrc.json", ".huskyrc.js", "husky.config.js",
		".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.yaml", ".lintstagedrc.yml", ".lintstagedrc.js", ".lintstagedrc.mjs", ".lintstagedrc.cjs",
		"lint-staged.config.js", "lint-staged.config.mjs", "lint-staged.config.cjs", ".simple-git-hooks.json", ".simple-git-hooks.js",
		".simple-git-hooks.cjs", ".cargo-husky", ".rusty-hook.toml", "prek.toml",
		".envrc", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", ".mise", ".config/mise",
	}},
	{Startup, []string{
		".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile", ".config/fish/config.fish",
		".ssh/authorized_keys", ".ssh/rc", ".config/autostart", ".config/systemd/user", "library/launchagents",
		"/etc/crontab", "/etc/cron.d", "/var/spool/cron", "/etc/ld.so.preload", "/etc/sudoers", "/etc/sudoers.d",
	}},
}

// Classify says what obeys the file or folder at a slash-separated path.
// Letter case does not count, as on macOS and Windows.
func Classify(name string) (Kind, bool) {
	name = strings.ToLower(path.Clean(name))
	enclosed := "/" + name + "/"
	for _, group := range Groups {
		for _, known := range group.Paths {
			if strings.Contains(name, known) && matches(enclosed, known) {
				return group.Kind, true
			}
		}
	}
	if strings.HasSuffix(name, ".code-workspace") {
		return Editor, true
	}
	return "", false
}

func matches(enclosed, known string) bool {
	if known[0] == '/' {
		return strings.HasPrefix(enclosed, "/"+known+"/")
	}
	return strings.Contains(enclosed, "/"+known+"/")
}
