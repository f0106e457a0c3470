package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/mirror"
	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

func (a *app) policyCommand() *cobra.Command {
	check := &cobra.Command{
		Use: "check FILE", Short: "Check a policy file, and point out rules that cannot do what they seem to", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return checkPolicy(args[0]) },
	}
	suggest := a.dataCommand("suggest SANDBOX", "Draft the narrowest rules that allow what a sandbox asked for", 1,
		func(ctx context.Context, client *apiclient.Client, args []string) error {
			asked, err := client.Attempts(ctx, args[0])
			if err == nil {
				fmt.Print("# A draft from what untrusted code asked for. Read it before you use it.\n", policy.Suggest(asked.Profile, asked.Attempts))
			}
			return err
		})
	return group("policy", "Check, explain, draft and reload policy", check, explainCommand(), suggest, a.reloadCommand())
}

func checkPolicy(file string) error {
	loaded, err := policy.Load(file)
	if err != nil {
		return err
	}
	if _, err := dial.New(loaded.Outside); err != nil {
		return err
	}
	for _, warning := range loaded.Warnings() {
		warn("warning: %s", warning)
	}
	rows := [][]string{{"PROFILE", "TIER", "RULES", "OPEN", "PACKAGES", "CALLERS MAY ALLOW"}}
	for _, p := range loaded.Profiles() {
		e := p.Egress
		rows = append(rows, []string{
			p.Name, p.Tier, fmt.Sprint(len(e.Allow)), fmt.Sprint(e.Open), fmt.Sprint(e.Packages), cmp.Or(strings.Trim(fmt.Sprint(e.CallersMayAllow), "[]"), "-"),
		})
	}
	fmt.Println(printable(file), "is valid.")
	return printTable(rows)
}

var schemePorts = map[string]uint16{"http": 80, "ws": 80, "https": 443, "wss": 443, "postgres": 5432, "postgresql": 5432, "ssh": 22}

func explainCommand() *cobra.Command {
	var file, profileName, method string
	var grants policy.OperatorGrants
	cmd := &cobra.Command{
		Use:   "explain URL",
		Short: "Say what the policy does with a request, and by which rule",
		Long:  "Say what the policy does with a request, and by which rule. It looks nothing up. The exit status is 1 for a denial.",
		Example: `  caisson policy explain --policy policy.yaml --method POST https://api.example.com/v1/items
  caisson policy explain --policy policy.yaml tcp://db.example.com:6379`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			loaded, err := policy.Load(file)
			if err != nil {
				return err
			}
			profile, err := loaded.Resolve(policy.Request{Profile: profileName})
			if err != nil {
				return err
			}
			request := policy.NetworkRequest{Operator: grants}
			var mirrors mirror.Set
			if profile.UsesMirrors(request) {
				mirrors = mirror.Find(cmd.Context(), loaded.Outside.Mirrors)
			}
			network, err := profile.Network(request, mirrors.Rules)
			if err != nil {
				return err
			}
			return explain(network, strings.ToUpper(method), args[0])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&file, "policy", "", "the policy `file` (default: the built-in profiles)")
	flags.StringVar(&profileName, "profile", "", "the profile (default: the policy's default)")
	flags.StringVarP(&method, "method", "X", "GET", "the request's method")
	addGrantFlags(flags, &grants)
	return cmd
}

func explain(network *policy.Network, method, text string) error {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	at, err := url.Parse(text)
	if err != nil {
		return err
	}
	to, err := netaddr.ParseEndpoint(at.Host, schemePorts[at.Scheme])
	if err == nil && to.Port == 0 {
		err = fmt.Errorf("give the port, as in %s://%s:PORT", at.Scheme, at.Host)
	}
	if err != nil {
		return err
	}
	route, denial := network.Connect(to)
	rule, ask, held := route.Rule, route.Ask, map[policy.Protocol]string{
		policy.TCP: "each connection", policy.HTTP: "it", policy.Postgres: "each statement that is not plainly a read",
	}[route.Protocol]
	if denial == nil && route.Protocol == policy.HTTP && (!route.MaybeOther || strings.HasPrefix(at.Scheme, "http")) {
		path, _ := netaddr.ParsePath(at.EscapedPath()) // the URL's parser has checked it
		rule, ask, denial = network.Request(policy.HTTPRequest{To: to, Method: method, Path: path, Upgrade: strings.HasPrefix(at.Scheme, "ws")})
	}
	if denial == nil && rule.Secret != "" && at.Scheme == "http" && !rule.Private {
		denial = &policy.Denial{Target: text, Rule: rule.Name, Reason: "its secret is only sent over TLS; use https://"}
	}
	if denial != nil {
		fmt.Println("deny:", printable(denial.Error()))
		return exitStatus(1)
	}

	if ask {
		fmt.Printf("ask: %s holds %s until a person approves\n", rule.Name, held)
	} else {
		fmt.Printf("allow: by %s\n", rule.Name)
	}
	if route.Protocol == policy.TCP {
		fmt.Println("The connection is passed on unread, so its TLS is not opened.")
	} else {
		fmt.Printf("The gateway reads it as %s, and opens its TLS to do so.\n", route.Protocol)
	}
	if rule.Secret != "" {
		fmt.Printf("The broker adds the secret %s, if that is bound to this host.\n", rule.Secret)
	}
	if to.Host.IsName() && !rule.Private {
		fmt.Println("It is still refused if the name resolves to a private address.")
	}
	return nil
}
