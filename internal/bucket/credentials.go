package bucket

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/sync/singleflight"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// renewBefore is how long before their end a role's keys are replaced, since a pass ends with them.
const renewBefore = PassLifetime + 5*time.Minute

// credentials are fixed keys, or those of a role that a web identity assumes.
type credentials struct {
	courier                  *Courier
	role, tokenFile, service string
	renewing                 singleflight.Group

	mu   sync.Mutex // guards keys
	keys aws.Credentials
}

func newCredentials(config Config, region string, courier *Courier) (*credentials, error) {
	switch {
	case config.AccessKey != "" && config.SecretKey != "":
		return &credentials{keys: aws.Credentials{AccessKeyID: config.AccessKey, SecretAccessKey: config.SecretKey, SessionToken: config.SessionToken}}, nil
	case config.AccessKey == "" && config.Role != "" && config.TokenFile != "":
		return &credentials{
			courier: courier, role: config.Role, tokenFile: config.TokenFile, keys: aws.Credentials{CanExpire: true},
			service: cmp.Or(config.TokenService, "https://"+awsHost("sts", region)),
		}, nil
	}
	return nil, fault.New(fault.Invalid,
		"the object storage needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE")
}

func (c *credentials) held() aws.Credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys
}

// current waits for new keys only if the old ones are of no more use.
func (c *credentials) current(ctx context.Context) (aws.Credentials, error) {
	keys := c.held()
	if !keys.CanExpire || time.Until(keys.Expires) > renewBefore {
		return keys, nil
	}
	renewed := c.renewing.DoChan("", func() (any, error) { return nil, c.renew(context.WithoutCancel(ctx)) })
	if time.Until(keys.Expires) > time.Minute {
		return keys, nil
	}
	select {
	case result := <-renewed:
		return c.held(), result.Err
	case <-ctx.Done():
		return keys, context.Cause(ctx)
	}
}

func (c *credentials) renew(ctx context.Context) error {
	token, err := os.ReadFile(c.tokenFile) // Kubernetes replaces it from time to time
	if err != nil {
		return errors.Join(unavailable("the file that AWS_WEB_IDENTITY_TOKEN_FILE names cannot be read"), err)
	}
	form := url.Values{
		"Action": {"AssumeRoleWithWebIdentity"}, "Version": {"2011-06-15"},
		"RoleArn": {c.role}, "RoleSessionName": {"caisson"}, "WebIdentityToken": {strings.TrimSpace(string(token))},
	}.Encode()
	var answer struct {
		Keys struct {
			ID                            string `xml:"AccessKeyId"`
			SecretAccessKey, SessionToken string
			Expiration                    time.Time
		} `xml:"AssumeRoleWithWebIdentityResult>Credentials"`
	}
	err = c.courier.exchange(ctx, call{
		method: http.MethodPost, body: io.NewSectionReader(strings.NewReader(form), 0, int64(len(form))),
		pass: Pass{URL: c.service, Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}},
		read: func(response *http.Response) error { return decodeXML(response.Body, &answer) },
	})
	if err != nil || answer.Keys.ID == "" {
		reason := "it gave no keys"
		if failed, ok := errors.AsType[*failure](err); ok {
			reason = failed.reason
		}
		return fmt.Errorf("%w (role %s)", unavailable("its token service was asked for the keys of AWS_ROLE_ARN, and "+reason), c.role)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keys = aws.Credentials{
		AccessKeyID: answer.Keys.ID, SecretAccessKey: answer.Keys.SecretAccessKey, SessionToken: answer.Keys.SessionToken,
		CanExpire: true, Expires: answer.Keys.Expiration,
	}
	return nil
}

func decodeXML(body io.Reader, into any) error {
	encoded, err := io.ReadAll(io.LimitReader(body, maxSmall))
	if err == nil && xml.Unmarshal(encoded, into) != nil {
		return &failure{reason: "its answer is not S3's"}
	}
	return err
}
