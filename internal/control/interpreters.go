package control

import (
	"maps"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// wrapsInterpreter reports whether a template's name is that of an interpreter of the wasm tier.
func (c *Control) wrapsInterpreter(name string) bool {
	_, named := c.policy().Tiers.Wasm.Interpreters[name]
	return named || name == "javascript"
}

// interpreterTemplate has a request for one ask for its tier. The profile may still refuse that.
func interpreterTemplate(request *CreateRequest) (template.Template, error) {
	if tier, chosen := request.Metadata[ChoiceTier]; chosen && tier != policy.Wasm {
		return template.Template{}, fault.New(fault.Invalid, "the template %q wraps a module of the tier %s, and cannot run on %.64q", request.Template, policy.Wasm, tier)
	}
	metadata := map[string]string{ChoiceTier: policy.Wasm}
	maps.Copy(metadata, request.Metadata)
	request.Metadata = metadata
	return template.Template{Name: template.Base}, nil
}

// languageOr returns the language that is asked for, or else that of the interpreter which the sandbox's template wraps.
func (g *Guest) languageOr(asked string) string {
	if asked == "" && g.record.Profile.Tier == policy.Wasm && g.control.wrapsInterpreter(g.record.Template) {
		return g.record.Template
	}
	return asked
}
