package cli

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mcp/endpoint"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
)

const clientSecretVariable = "CAISSON_OAUTH_CLIENT_SECRET"

// mcpCore is a server or an embedded Caisson, with no more than an agent's powers.
type mcpCore struct {
	client *apiclient.Client
	// embedded is nil if there is a server.
	embedded *server.Embedded
	// onlyTeam, if set, is the one whose keys are let in.
	onlyTeam string
}

// agentCore is serverOrEmbedded for a command that a model drives. An embedded
// Caisson with no policy file has builtIn, unless that is nil.
func (a *app) agentCore(ctx context.Context, host hostFlags, builtIn *policy.Policy) (mcpCore, error) {
	client, err := a.serverUnless(host.policyFile, control.AgentKey)
	if err == nil {
		_, err = agentOf(ctx, client)
	}
	if !errors.Is(err, errNoServer) {
		return mcpCore{client: client}, err
	}
	options, err := a.options(host, slog.LevelWarn)
	if err != nil {
		return mcpCore{}, err
	}
	if host.policyFile == "" {
		options.Policy = cmp.Or(builtIn, options.Policy)
	}
	embedded, err := server.Embed(ctx, options)
	if err != nil {
		return mcpCore{}, err
	}
	return mcpCore{client: embedded.Client(control.AgentKey), embedded: embedded}, nil
}

// agentOf returns whose key a client has, which must be an agent's.
func agentOf(ctx context.Context, client *apiclient.Client) (control.Principal, error) {
	status, err := client.Status(ctx)
	if apiclient.IsStatus(err, http.StatusUnauthorized) {
		err = fault.New(fault.Unauthenticated, "%v", err)
	} else if err == nil && status.Caller.Role != control.Agent {
		err = fault.New(fault.Unauthenticated, "this is an %s key, and only an agent key is for a model: make one with \"caisson key create\"", status.Caller.Role)
	}
	return status.Caller, err
}

func (c mcpCore) release() {
	if c.embedded != nil {
		if err := c.embedded.Close(); err != nil {
			warn("%v", err)
		}
	}
}

// as reaches the core with a caller's own key, if it has one there.
func (c mcpCore) as(caller endpoint.Caller) *apiclient.Client {
	own := *c.client
	if c.embedded == nil {
		own.Key = cmp.Or(caller.Key, own.Key)
	}
	return &own
}

// endpointFlags say how a command serves MCP over HTTP.
type endpointFlags struct {
	endpoint.HTTPOptions
	// httpOnly has those that mean nothing without --listen.
	httpOnly *pflag.FlagSet
}

func (f *endpointFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.Listen, "listen", "", "serve streamable HTTP at this `address`, such as 127.0.0.1:7767, in place of stdio")
	f.httpOnly = pflag.NewFlagSet("", pflag.ContinueOnError)
	only := f.httpOnly
	only.StringVar(&f.URL, "url", "", "the `URL` at which clients reach it (default: /mcp at that address)")
	only.StringVar(&f.CertFile, "tls-cert", "", "a PEM `file` with its certificate")
	only.StringVar(&f.KeyFile, "tls-key", "", "a PEM `file` with that certificate's key")
	only.BoolVar(&f.InsecureHTTP, "insecure-http", false, "allow listening beyond loopback without TLS")
	only.StringSliceVar(&f.Origins, "origin", nil, "let the pages of this `site` call it")
	only.StringVar(&f.OAuth.Issuer, "issuer", "", "take OAuth access tokens from the identity provider at this `URL`, in place of agent keys")
	only.StringVar(&f.OAuth.Audience, "audience", "", "the audience that a token must have (default: the URL)")
	only.StringSliceVar(&f.Scopes, "scope", nil, "the `scopes` that a token must have")
	only.StringVar(&f.OAuth.ClientID, "introspect-as", "", "ask the issuer about each token, as the client with this `ID` and $"+clientSecretVariable)
	only.BoolVar(&f.NoAuth, "no-auth", false, "let in anyone on this machine; only with a loopback address")
	flags.AddFlagSet(only)
}

// check is for before anything is started.
func (f *endpointFlags) check() (err error) {
	f.httpOnly.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && f.Listen == "" {
			err = fmt.Errorf("--%s is for HTTP, so it needs --listen", flag.Name)
		}
	})
	f.OAuth.ClientSecret, f.Scopes = os.Getenv(clientSecretVariable), strings.Fields(strings.Join(f.Scopes, " "))
	switch {
	case f.NoAuth && f.OAuth.Issuer != "":
		return errors.New("pass --issuer or --no-auth, not both")
	case (f.CertFile == "") != (f.KeyFile == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case f.OAuth.ClientID != "" && f.OAuth.ClientSecret == "":
		return fmt.Errorf("--introspect-as needs that client's secret in %s", clientSecretVariable)
	}
	return err
}

// serveMCP serves HTTP until ctx ends, and closes the handler.
func (a *app) serveMCP(ctx context.Context, f endpointFlags, reached mcpCore, handler endpoint.Handler) error {
	f.Log = newLog(slog.LevelInfo)
	f.Keys = func(ctx context.Context, key string) (string, error) {
		who, err := agentOf(ctx, reached.as(endpoint.Caller{Key: key}))
		if err == nil && reached.onlyTeam != "" && who.Team != reached.onlyTeam {
			err = fault.New(fault.Unauthenticated, "these servers are not for team %s; mcp.config and mcp.teams in the policy can give it some", who.Team)
		}
		return who.Team + "/" + who.Name, err
	}
	if reached.embedded != nil && f.OAuth.Issuer == "" && !f.NoAuth {
		// The key that a server on this data directory has, or will have.
		stored, err := a.dirs.EnsureKey(control.AgentKey, func() ([]byte, error) { return []byte(control.NewSecret() + "\n"), nil })
		if err != nil {
			handler.Close()
			return fmt.Errorf("reading the agent key: %w", err)
		}
		known, where := strings.TrimSpace(string(stored)), a.dirs.KeyFile(control.AgentKey)
		if given := os.Getenv(keyVariable); given != "" {
			known, where = given, "$"+keyVariable
		}
		f.Log.Info("clients send the agent key, as Authorization: Bearer KEY", "key", where)
		f.Keys = func(_ context.Context, key string) (string, error) {
			if subtle.ConstantTimeCompare([]byte(key), []byte(known)) != 1 {
				return "", fault.New(fault.Unauthenticated, "that is not this server's agent key")
			}
			return control.DefaultTeam + "/" + control.AgentKey, nil
		}
	}
	return endpoint.ServeHTTP(ctx, f.HTTPOptions, handler)
}
