package egress

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/caisson-sandbox/caisson/internal/secret"
)

const payloadHashHeader = "X-Amz-Content-Sha256"

var credentialScope = regexp.MustCompile(`Credential=[^/]*/\d{8}/([a-z0-9-]+)/([a-z0-9-]+)/aws4_request`)

// signV4 replaces the signature that the guest made with its handle. A second
// line of the secret is a session token.
func (x *exchange) signV4(request *http.Request, s *secret.Secret) error {
	region, service := s.Binding.Region, s.Binding.Service
	if scope := credentialScope.FindStringSubmatch(request.Header.Get("Authorization")); scope != nil {
		region, service = cmp.Or(region, scope[1]), cmp.Or(service, scope[2])
	}
	if region == "" || service == "" {
		return byCaisson(x.summary(request), "it is not signed, and its secret names no region and service to sign for")
	}
	payloadHash := request.Header.Get(payloadHashHeader)
	if strings.HasPrefix(payloadHash, "STREAMING-AWS4") {
		return byCaisson(x.summary(request), "its chunks are signed one by one, which the broker cannot do again; turn chunked signing off")
	}
	if payloadHash == "" {
		body, err := x.spool(request)
		if err != nil {
			return err
		}
		sum := sha256.New()
		if _, err := io.Copy(sum, io.NewSectionReader(body, 0, body.Size())); err != nil {
			return err
		}
		if payloadHash = hex.EncodeToString(sum.Sum(nil)); service == "s3" {
			request.Header.Set(payloadHashHeader, payloadHash)
		}
	}
	for _, name := range []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token", "Content-Length"} {
		request.Header.Del(name)
	}
	key, sessionToken, _ := strings.Cut(s.Value, "\n")
	credentials := aws.Credentials{AccessKeyID: s.Binding.User, SecretAccessKey: key, SessionToken: sessionToken}
	return v4.NewSigner().SignHTTP(request.Context(), credentials, request, payloadHash, service, region, time.Now(),
		func(options *v4.SignerOptions) { options.DisableURIPathEscaping = service == "s3" })
}
