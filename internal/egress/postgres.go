package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/pgwire"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// maxSessions is below the cap on connections, since each may hold whole messages in memory.
const maxSessions = 32

// carryPostgres logs in for the guest, records its statements, and holds its writes.
func (f *flow) carryPostgres() error {
	defer f.gateway.sessions.Add(-1)
	if f.gateway.sessions.Add(1) > maxSessions {
		return byCaisson(f.to.String(), fmt.Sprintf("a sandbox has at most %d PostgreSQL sessions; close some", maxSessions))
	}
	if err := f.open(); err != nil {
		return err
	}
	rule := f.route.Rule
	// A login's own parameters could carry data out.
	if threeWay := f.reasonToHold(rule, false); threeWay != "" {
		what := "a PostgreSQL session with " + f.to.String()
		if err := f.ask(f.ctx, rule, threeWay, Action{Kind: policy.Postgres, Summary: what, Scope: what, Head: "Each statement is held in its turn."}); err != nil {
			return err
		}
	}
	broker := pgwire.Broker{
		AcceptTLS: func() (*tls.Conn, error) { return f.serverTLS("postgresql") },
		Dial: func(ctx context.Context) (net.Conn, error) {
			// The server's words reach the guest from the login on, in its parameters or its refusal.
			if err := f.noteRead(rule); err != nil {
				return nil, err
			}
			return f.dial(ctx, rule)
		},
		// A password crosses a public network only inside TLS.
		AllowCleartext: rule.Private,
		Review:         f.reviewStatement,
		Explain: func(err error) string {
			if denial, denied := errors.AsType[*policy.Denial](err); denied {
				f.deny(denial)
				return "caisson: " + denial.Error()
			}
			return fmt.Sprintf("caisson: %s failed: %s", f.to, explain(err))
		},
	}
	if !rule.NoTLS {
		broker.TLS = f.gateway.world.Dialer.TLSConfig(f.to.Host.String())
	}
	if rule.Secret != "" {
		broker.Login = func(ctx context.Context) (user, password string, err error) {
			bound, err := f.boundSecret(ctx, rule)
			if err != nil {
				return "", "", err
			}
			return bound.Binding.User, bound.Value, f.gateway.supervisor.Record("egress.login", map[string]any{
				"host": f.to.Host.String(), "port": f.to.Port, "rule": rule.Name, "secrets": []string{bound.Name},
			})
		}
	}
	return broker.Serve(f.ctx, f.guest)
}

func (f *flow) reviewStatement(ctx context.Context, statement pgwire.Statement) error {
	if err := f.gateway.actions.Wait(ctx); err != nil {
		return err
	}
	where := fmt.Sprintf("%s@%s/%s", statement.User, f.to, statement.Database)
	if threeWay := f.reasonToHold(f.route.Rule, false); f.route.Ask && !statement.IsRead || threeWay != "" {
		head := statement.SQL
		for i, parameter := range statement.Parameters {
			head += fmt.Sprintf("\n-- $%d = %s", i+1, parameter)
		}
		summary := fmt.Sprintf("%.100s on %.200s", strings.Join(strings.Fields(clip(statement.SQL, 400)), " "), where)
		err := f.ask(ctx, f.route.Rule, threeWay, Action{Kind: policy.Postgres, Summary: summary, Head: head, Scope: where + "\n" + statement.SQL})
		if err != nil {
			return err
		}
	}
	record := details(attemptOn(f.to, f.route.Rule.Name))
	record["user"], record["database"], record["read"] = statement.User, statement.Database, statement.IsRead
	record["sql"], record["parameters"] = statement.SQL, len(statement.Parameters)
	if f.gateway.supervisor.Record("egress.statement", record) != nil {
		return byCaisson(where, unrecordable)
	}
	return f.noteRead(f.route.Rule)
}
