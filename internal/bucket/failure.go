package bucket

import (
	"cmp"
	"crypto/tls"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var (
	// ErrNotFound is returned for a key that has no object.
	ErrNotFound = errors.New("no such object")
	// ErrMismatch is returned for an upload whose bytes are not those of its pass.
	ErrMismatch = errors.New("the object storage refuses bytes that do not match their digest")

	errStalled = errors.New("no byte has moved")
)

func unavailable(reason string) error {
	return fault.New(fault.Unavailable, "the object storage is unavailable: %s", reason)
}

// failure is the storage's, or the network's. It is a fault.Unavailable.
type failure struct {
	// reason is fit for a caller, so it has no address, key or signature.
	reason string
	cause  error
	status int
	// passing is set if another try may succeed, and slow if this one used up its time.
	passing, slow bool
}

func (f *failure) Error() string {
	if f.cause == nil {
		return f.Unwrap().Error()
	}
	return fmt.Sprintf("%v (%v)", f.Unwrap(), f.cause)
}

func (f *failure) Unwrap() error { return unavailable(f.reason) }

// unreached explains an error of the connection.
func unreached(err error) *failure {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // the URL may be a pass
	}
	f := &failure{reason: "the connection to it broke", cause: err, passing: true}
	_, unknown := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch timeout, _ := errors.AsType[net.Error](err); {
	case unknown:
		f.reason = "its name does not resolve"
	case untrusted:
		f.reason, f.passing = "its certificate is not trusted; name its authority's file in SSL_CERT_FILE", false
	case errors.Is(err, http.ErrSchemeMismatch):
		f.reason, f.passing = "it speaks plain HTTP, and its endpoint says https", false
	case errors.Is(err, syscall.ECONNREFUSED):
		f.reason = "it refuses connections"
	case errors.Is(err, errStalled) || timeout != nil && timeout.Timeout():
		f.reason, f.slow = "it does not answer", true
	}
	return f
}

// refusal explains an answer that is no success. Of its text only the code is kept, since the rest may quote the request.
func refusal(response *http.Response) error {
	var answer struct {
		Code   string
		Nested string `xml:"Error>Code"`
	}
	_ = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&answer) // the status says enough
	code, status := word(cmp.Or(answer.Code, answer.Nested)), response.StatusCode
	f := &failure{
		reason: strings.TrimSpace(fmt.Sprintf("it answers %d %s", status, code)), status: status,
		passing: status >= 500 && status != http.StatusNotImplemented || status == http.StatusTooManyRequests ||
			status == http.StatusRequestTimeout || status == http.StatusConflict || code == "RequestTimeout",
	}
	switch region := word(response.Header.Get("X-Amz-Bucket-Region")); {
	// A 404 without that code may be a proxy's, whose storage is away.
	case code == "NoSuchKey" || status == http.StatusNotFound && response.Request.Method == http.MethodHead:
		return ErrNotFound
	case code == "BadDigest" || code == "XAmzContentSHA256Mismatch" || code == "XAmzContentChecksumMismatch":
		return ErrMismatch
	case code == "NoSuchBucket":
		f.reason += ": make the bucket first"
	case code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch":
		f.reason += ": check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
	case code == "RequestTimeTooSkewed":
		f.reason += ": its clock and the server's differ"
	case region != "" && (status == http.StatusMovedPermanently || status == http.StatusBadRequest):
		f.reason += ": the bucket's region is " + region
	}
	return f
}

// word returns text if it is a short name, and else nothing.
func word(text string) string {
	if len(text) > 64 || strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return ""
	}
	return text
}
