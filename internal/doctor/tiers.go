package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

// trialTimeout covers the first start of an emulated microVM. A broken KVM hangs rather than fails.
const trialTimeout = 5 * time.Minute

// choices lists the tiers for each kind of code, the best first.
var choices = []struct {
	code  string
	tiers []string
}{
	{"trusted", []string{policy.Container, policy.GVisor}},
	{"semi-trusted", []string{policy.GVisor, policy.MicroVM}},
	{"hostile", []string{policy.MicroVM, policy.GVisor}},
}

// sandboxes starts one on each tier. Only the default one is a must.
func sandboxes(ctx context.Context, options server.Options, templateName string) []Finding {
	options.Waive = node.Waiver{"all"} // the limits have their own lines
	// The question is what the host can run, whatever the profiles allow.
	operators := options.Policy
	options.Policy = policy.Default()
	options.Policy.Tiers, options.Policy.Runtimes = operators.Tiers, operators.Runtimes
	embedded, err := server.Embed(ctx, options)
	if errors.Is(err, shim.ErrNamespaces) {
		return []Finding{{"namespaces", Fail, err.Error(), namespaceFix()}}
	}
	if err != nil {
		return []Finding{{"sandbox", Fail, err.Error(), "see the lines above"}}
	}
	defer embedded.Close()
	if templateName == "" {
		return []Finding{{"sandbox", Warn, "namespaces work, but no sandbox was tried for want of a template", "caisson template build"}}
	}

	var findings []Finding
	sound := map[string]bool{}
	for _, tier := range []string{policy.GVisor, policy.MicroVM, policy.Container, policy.Wasm} {
		took, err := try(ctx, embedded.Client(control.OperatorKey), tier, templateName)
		can := embedded.Abilities(tier)
		finding := Finding{"tier " + tier, OK, fmt.Sprintf("ran a program in %d ms, behind %s", took.Milliseconds(), can.Boundary), ""}
		if tier == policy.DefaultTier {
			finding.Subject = "sandbox"
		}
		switch {
		case err != nil && tier == policy.DefaultTier:
			finding.Verdict, finding.Detail, finding.Fix = Fail, err.Error(), "the log line above has the cause"
		case err != nil:
			finding.Verdict, finding.Detail, finding.Fix = Warn, err.Error(), fmt.Sprintf("see docs/%s.md, if you want this tier", tier)
		case can.Unsafe:
			finding.Verdict = Warn
		default:
			sound[tier] = true
		}
		findings = append(findings, finding)
	}
	return append(findings, recommend(sound)...)
}

func try(ctx context.Context, client *apiclient.Client, tier, templateName string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	argv := []string{"true"}
	if tier == policy.Wasm {
		argv = []string{"js", "-e", "0"}
	}
	began := time.Now()
	box, err := client.Create(ctx, e2b.CreateRequest{TemplateID: templateName, Metadata: map[string]string{control.ChoiceTier: tier}})
	if err != nil {
		return 0, err
	}
	defer func() { _ = client.Kill(ctx, box.SandboxID) }() // else it ends with the command
	end, err := box.Run(ctx, apiclient.Command{Argv: argv}, func(e2b.ProcessEvent) error { return nil })
	if err == nil && end.ExitCode != 0 {
		err = fmt.Errorf("%s ended with %s", argv[0], end.Status)
	}
	return time.Since(began), err
}

func recommend(sound map[string]bool) (findings []Finding) {
	for _, choice := range choices {
		finding := Finding{choice.code + " code", Warn, "no tier here is fit for it", ""}
		for i, tier := range choice.tiers {
			if !sound[tier] {
				continue
			}
			if finding.Verdict, finding.Detail = OK, "use "+tier; i > 0 {
				finding.Detail += ", since " + choice.tiers[0] + " is not available"
			}
			break
		}
		findings = append(findings, finding)
	}
	return findings
}
