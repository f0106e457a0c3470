package workspace

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/guard"
)

// maxSearched is the size above which a file is not searched for credentials.
const maxSearched = 1 << 20

var (
	settingsEndings = []string{"", ".json", ".jsonc", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".xml", ".txt", ".local", ".bak"}
	detector        = sync.OnceValue(func() *guard.Guard { return guard.New(guard.Actions{guard.Credential: guard.Record}, nil) })
)

// credentialFiles are left out while git does not track them, even if it does not ignore them.
var credentialFiles = []string{
	".env", ".env.*", "*.env", ".envrc", ".netrc", "_netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".dockercfg",
	"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfstate", "*.tfvars",
	"credentials", "credentials.json", "kubeconfig", ".dev.vars", ".vault-token", ".s3cfg", ".boto", "*.ppk", "*.kdbx", "*.tfstate.backup",
}

var credentialFolders = []string{".ssh", ".aws", ".gnupg", ".kube", ".docker"}

func isCredentialFile(name string) bool {
	names := strings.Split(strings.ToLower(name), "/")
	last := names[len(names)-1]
	if slices.ContainsFunc(names, func(folder string) bool { return slices.Contains(credentialFolders, folder) }) {
		return true
	}
	return !slices.Contains([]string{".example", ".sample", ".template", ".dist"}, path.Ext(last)) &&
		slices.ContainsFunc(credentialFiles, func(pattern string) bool {
			matched, _ := path.Match(pattern, last)
			return matched
		})
}

// isSettings tells a file that can be done without from code, whose credentials are mostly those of tests.
func isSettings(name string) bool {
	return slices.Contains(settingsEndings, path.Ext(strings.TrimPrefix(strings.ToLower(path.Base(name)), ".")))
}

func holdsCredential(dir, name string) bool {
	name = filepath.Join(dir, name)
	if info, err := os.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxSearched {
		return false
	}
	content, _ := os.ReadFile(name) // git says why if it cannot either
	_, found := detector().Text(content)
	return len(found) > 0
}
