package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding"
	"encoding/base64"
	"hash"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const maxUserName = 256

var errBadSignature = fault.New(fault.Unauthenticated, "invalid signature, or its sandbox is not running")

// SignedURL is the right to read or to write one path, which the holder of a
// sandbox's access token can hand out. It does not name the sandbox.
type SignedURL struct {
	wire.Path
	Write bool
	// Expiry is in Unix seconds, or empty for none.
	Expiry    string
	Signature string
}

func (u SignedURL) operation() string {
	if u.Write {
		return "write"
	}
	return "read"
}

// signature tells which access token has signed a URL. It is not for concurrent use.
type signature struct {
	// subject is the state of the hash before the token, so that a long path is read once.
	subject, given []byte
	// expiry is empty, or has a colon before it.
	expiry string
	hash   hash.Hash
	buffer []byte
}

func parseSignature(url SignedURL) (*signature, error) {
	if err := checkPath(url.Path.Path); err != nil {
		return nil, err
	}
	expiry := ""
	if url.Expiry != "" {
		seconds, err := strconv.ParseInt(url.Expiry, 10, 64)
		if err != nil {
			return nil, fault.New(fault.Invalid, "signature_expiration must be a time in Unix seconds")
		}
		if seconds < time.Now().Unix() {
			return nil, fault.New(fault.Unauthenticated, "signature is already expired")
		}
		expiry = ":" + strconv.FormatInt(seconds, 10)
	}
	encoded, isV1 := strings.CutPrefix(url.Signature, "v1_")
	given, err := base64.RawStdEncoding.DecodeString(encoded)
	// With a colon in the user, one signed text could be read as two different URLs.
	if !isV1 || err != nil || len(given) != sha256.Size || len(url.User) > maxUserName || strings.Contains(url.User, ":") {
		return nil, errBadSignature
	}
	sum := sha256.New()
	sum.Write([]byte(url.Path.Path + ":" + url.operation() + ":" + url.User + ":"))
	subject, err := sum.(encoding.BinaryMarshaler).MarshalBinary()
	return &signature{subject: subject, given: given, expiry: expiry, hash: sum}, err
}

func (s *signature) isBy(h holder) bool {
	_ = s.hash.(encoding.BinaryUnmarshaler).UnmarshalBinary(s.subject) // it is its own
	s.buffer = append(append(s.buffer[:0], h.access...), s.expiry...)
	s.hash.Write(s.buffer)
	return hmac.Equal(s.hash.Sum(s.buffer[:0]), s.given)
}

// EnterSigned opens the sandbox whose token made a signature. The caller must
// do no more there than the URL says.
func (c *Control) EnterSigned(ctx context.Context, url SignedURL) (*Guest, error) {
	shown, err := parseSignature(url)
	if err != nil {
		return nil, err
	}
	var signed *entry
	var signer holder
	for _, found := range c.live.Range {
		if h, has := found.(*entry).findHolder(shown.isBy); has {
			signed, signer = found.(*entry), h
			break
		}
	}
	if signed == nil {
		return nil, errBadSignature
	}
	guest, err := c.enterAs(ctx, signed, signer)
	if err != nil {
		return nil, err
	}
	return guest, guest.audit("file.signed", audit.Details{"path": url.Path.Path, "operation": url.operation(), "expiry": strings.TrimPrefix(shown.expiry, ":")})
}
