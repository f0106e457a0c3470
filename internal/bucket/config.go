package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Variable names the bucket.
const Variable = "CAISSON_STORAGE_URL"

// Config says where a bucket is, and how to sign for it.
type Config struct {
	// URL is s3://BUCKET/PREFIX?endpoint=URL&region=R. Without an endpoint the bucket is at AWS.
	URL string
	// Region counts if the URL has none.
	Region                             string
	AccessKey, SecretKey, SessionToken string
	// Role and TokenFile stand in for the keys. TokenService replaces AWS's, which trades one for the other.
	Role, TokenFile, TokenService string
}

// FromEnv returns the bucket that Variable and AWS's usual variables describe.
func FromEnv() (*Bucket, error) {
	return New(Config{
		URL: os.Getenv(Variable), Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		AccessKey: os.Getenv("AWS_ACCESS_KEY_ID"), SecretKey: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
		Role: os.Getenv("AWS_ROLE_ARN"), TokenFile: os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), TokenService: os.Getenv("AWS_ENDPOINT_URL_STS"),
	})
}

// place is a parsed URL.
type place struct {
	name, region string
	// root is the bucket's own address, with no slash at its end.
	root url.URL
	// prefix is empty, or ends with a slash.
	prefix string
}

// parsePlace quotes nothing that could be a password.
func parsePlace(raw, region string) (p place, _ error) {
	p, err := readPlace(raw, region)
	if err != nil {
		return p, fault.New(fault.Invalid, "%s must be s3://BUCKET/PREFIX?endpoint=URL&region=REGION, but %v", Variable, err)
	}
	return p, nil
}

func readPlace(raw, region string) (p place, _ error) {
	u, err := url.Parse(raw)
	switch {
	case raw == "":
		return p, errors.New("it is not set")
	case err != nil || u.Scheme != "s3" || u.Fragment != "":
		return p, errors.New("it is no such URL")
	case u.User != nil:
		return p, errors.New("it has a login: give that in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case !regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`).MatchString(u.Host):
		return p, errors.New("its bucket is not 3 to 63 small letters, digits, dots and hyphens")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return p, errors.New("what follows its question mark cannot be read")
	}
	for key := range query {
		if key != "endpoint" && key != "region" {
			return p, fmt.Errorf("it has the unknown setting %.32q", key)
		}
	}
	p.name, p.region = u.Host, cmp.Or(query.Get("region"), region, "us-east-1")
	if !regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`).MatchString(p.region) {
		return p, errors.New("its region is not a name")
	}
	if p.prefix = strings.Trim(u.Path, "/"); p.prefix != "" {
		p.prefix += "/"
		if wrapped := "/" + p.prefix; strings.Contains(wrapped, "//") || strings.Contains(wrapped, "/./") || strings.Contains(wrapped, "/../") {
			return p, errors.New("its prefix has an empty part, or one of dots")
		}
	}
	switch endpoint, err := url.Parse(query.Get("endpoint")); {
	case !query.Has("endpoint") && strings.Contains(p.name, "."): // AWS's certificate covers one label
		p.root = url.URL{Scheme: "https", Host: awsHost("s3", p.region), Path: "/" + p.name}
	case !query.Has("endpoint"):
		p.root = url.URL{Scheme: "https", Host: p.name + "." + awsHost("s3", p.region)}
	case err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Hostname() == "" ||
		endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" || endpoint.RawQuery != "":
		return p, errors.New("its endpoint is not http://HOST:PORT or https://HOST:PORT")
	default:
		p.root = url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: "/" + p.name}
	}
	return p, nil
}

func awsHost(service, region string) string {
	if strings.HasPrefix(region, "cn-") {
		return service + "." + region + ".amazonaws.com.cn"
	}
	return service + "." + region + ".amazonaws.com"
}

// locate returns a key's address, escaped as a signature needs it. The empty key's is the bucket's.
func (p place) locate(key string) url.URL {
	u := p.root
	if key != "" {
		u.Path += "/" + p.prefix + key
	}
	u.Path = cmp.Or(u.Path, "/")
	u.RawPath = strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(u.Path))
	return u
}
