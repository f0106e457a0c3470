package audit

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// Checkpoint is a signed statement of the tree's size and root.
type Checkpoint struct {
	Size int64 `json:"size"`
	// Note is in the form of c2sp.org/tlog-checkpoint, and Key the public key that opens it.
	Note string `json:"checkpoint"`
	Key  string `json:"key"`
}

func (h head) checkpoint() Checkpoint { return Checkpoint{h.Size, h.Checkpoint, h.Key} }

type signer struct {
	note.Signer
	public string
}

// generateKey returns the private key and the public one, a line each.
func generateKey() ([]byte, error) {
	private, public, err := note.GenerateKey(rand.Reader, "caisson/"+strings.ToLower(rand.Text()[:12]))
	return []byte(private + "\n" + public + "\n"), err
}

// PublicKeyIn returns the public half of a key file.
func PublicKeyIn(keyFile []byte) string {
	_, public, _ := strings.Cut(string(keyFile), "\n")
	return strings.TrimSpace(public)
}

func (r *Recorder) loadSigner() (*signer, error) {
	r.keying.Lock()
	defer r.keying.Unlock()
	var err error
	if r.signer == nil {
		r.signer, err = r.options.signer()
	}
	return r.signer, err
}

func (o Options) signer() (*signer, error) {
	stored, err := o.Key(generateKey)
	if err != nil {
		return nil, fmt.Errorf("reading the audit log's key: %w", err)
	}
	private, _, _ := strings.Cut(string(stored), "\n")
	s, err := note.NewSigner(strings.TrimSpace(private))
	if err != nil {
		return nil, fmt.Errorf("reading the audit log's key: %w", err)
	}
	return &signer{s, PublicKeyIn(stored)}, nil
}

func (s *signer) sign(text string) string {
	signed, _ := note.Sign(&note.Note{Text: text}, s) // the text is ours, and Ed25519 cannot fail
	return string(signed)
}

func (s *signer) checkpoint(tree tlog.Tree) string {
	return s.sign(fmt.Sprintf("%s\n%d\n%s\n", s.Name(), tree.N, tree.Hash))
}

// CheckKey says whether a text is a public key.
func CheckKey(key string) error {
	if _, err := note.NewVerifier(key); err != nil {
		return errors.New(`that is not a public key as "caisson audit key" prints it`)
	}
	return nil
}

// openNote returns the text that a key has signed.
func openNote(signed, key string) (text string, ok bool) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return "", false
	}
	opened, err := note.Open([]byte(signed), note.VerifierList(verifier))
	if err != nil {
		return "", false
	}
	// Base64 has spare bits, in which a change would otherwise pass.
	_, err = base64.StdEncoding.Strict().DecodeString(opened.Sigs[0].Base64)
	return opened.Text, err == nil
}

func openCheckpoint(signed, key string) (tree tlog.Tree, ok bool) {
	text, ok := openNote(signed, key)
	lines := strings.Split(text, "\n")
	if !ok || len(lines) != 4 || !strings.HasPrefix(key, lines[0]+"+") {
		return tree, false
	}
	size, err := strconv.ParseInt(lines[1], 10, 64)
	root, badRoot := tlog.ParseHash(lines[2])
	return tlog.Tree{N: size, Hash: root}, err == nil && badRoot == nil && size >= 0
}

// FindCheckpoint returns the note in a file that is one, or the last in the JSON lines of a sink.
func FindCheckpoint(file []byte) (string, error) {
	file = bytes.ReplaceAll(bytes.TrimPrefix(file, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
	var found Checkpoint
	if json.Unmarshal(file, &found) != nil {
		for line := range bytes.Lines(file) {
			var one Checkpoint
			// A line from syslog has a header before its JSON.
			if at := bytes.Index(line, []byte(`{"size":`)); at >= 0 && !bytes.Contains(line, []byte(`{"index":`)) && json.Unmarshal(line[at:], &one) == nil {
				found = one
			}
		}
	}
	if found.Note == "" {
		found.Note = string(bytes.TrimSpace(file)) + "\n"
	}
	_, err := note.Open([]byte(found.Note), nil)
	if _, wellFormed := errors.AsType[*note.UnverifiedNoteError](err); !wellFormed {
		return "", errors.New(`it has no checkpoint as "caisson audit checkpoint" prints it, or as a sink gets it`)
	}
	return found.Note, nil
}

// PublicKey returns the one that opens the log's checkpoints and exports.
func (r *Recorder) PublicKey() (string, error) {
	key, err := r.loadSigner()
	if err != nil {
		return "", err
	}
	return key.public, nil
}
