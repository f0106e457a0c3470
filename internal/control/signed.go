package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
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

// EnterSigned opens the sandbox whose token made a signature. The caller must
// do no more there than the URL says.
func (c *Control) EnterSigned(ctx context.Context, url SignedURL) (*Guest, error) {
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
	subject := []byte(url.Path.Path + ":" + url.operation() + ":" + url.User + ":")
	var signed *entry
	var signer holder
	for _, found := range c.live.Range {
		h, has := found.(*entry).findHolder(func(h holder) bool {
			sum := sha256.Sum256(append(subject, h.access+expiry...))
			return hmac.Equal(sum[:], given)
		})
		if has {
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
	return guest, guest.audit("file.signed", audit.Details{"path": url.Path.Path, "operation": url.operation(), "expiry": strings.TrimPrefix(expiry, ":")})
}
