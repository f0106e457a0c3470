package bom

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// The groups of services.
const (
	modelGroup  = "model"
	egressGroup = "egress"
)

// modelHosts are those of well-known providers, by their names.
var modelHosts = [][2]string{
	{"OpenAI", "api.openai.com"}, {"Anthropic", "api.anthropic.com"},
	{"Google", "generativelanguage.googleapis.com aiplatform.googleapis.com"},
	{"Microsoft", "*.openai.azure.com *.services.ai.azure.com *.inference.ai.azure.com *.models.ai.azure.com"},
	{"GitHub", "models.github.ai api.githubcopilot.com"}, {"Mistral AI", "api.mistral.ai codestral.mistral.ai"},
	{"Cohere", "api.cohere.com api.cohere.ai"}, {"xAI", "api.x.ai"}, {"DeepSeek", "api.deepseek.com"}, {"Groq", "api.groq.com"},
	{"Together AI", "api.together.xyz api.together.ai"}, {"Fireworks AI", "api.fireworks.ai"}, {"OpenRouter", "openrouter.ai"},
	{"Perplexity", "api.perplexity.ai"}, {"Cerebras", "api.cerebras.ai"}, {"Replicate", "api.replicate.com"},
	{"Hugging Face", "router.huggingface.co api-inference.huggingface.co *.endpoints.huggingface.cloud"},
	{"NVIDIA", "integrate.api.nvidia.com"}, {"Voyage AI", "api.voyageai.com"}, {"Moonshot AI", "api.moonshot.ai api.moonshot.cn"},
	{"Alibaba Cloud", "dashscope.aliyuncs.com dashscope-intl.aliyuncs.com"},
}

// modelPaths are what the usual interfaces of models have in their paths.
var modelPaths = []string{"/completions", "/embeddings", "/v1/messages", "/v1/responses", "/api/generate", "/api/chat"}

const ollamaPort = 11434

// providerOf returns the one whose models a pattern reaches, if any.
func providerOf(host netaddr.Pattern) string {
	if host.IsBlanket() {
		return ""
	}
	// These have the region inside a name, which no pattern can say.
	name := host.String()
	if strings.HasSuffix(name, "-aiplatform.googleapis.com") {
		return "Google"
	}
	if strings.HasSuffix(name, ".amazonaws.com") && (strings.HasPrefix(name, "*.") && strings.Count(name, ".") <= 3 && !strings.HasPrefix(name, "*.s3") ||
		strings.HasPrefix(name, "bedrock") || strings.HasPrefix(name, "runtime.sagemaker.")) {
		return "Amazon Web Services"
	}
	for _, provider := range modelHosts {
		for known := range strings.FieldsSeq(provider[1]) {
			if pattern, err := netaddr.ParsePattern(known); err == nil && pattern.Overlaps(host) {
				return provider[0]
			}
		}
	}
	return ""
}

// AddEndpoints lists the models that a policy lets sandboxes reach. Since any host may
// serve one, it lists the other hosts too, in a group of their own.
func (b *Bill) AddEndpoints(p *policy.Policy) {
	for _, profile := range p.Profiles() {
		place := "profiles." + profile.Name + ".egress."
		for _, rule := range profile.Egress.Allow {
			b.addRule(rule)
		}
		for _, host := range profile.Egress.CallersMayAllow {
			b.addRule(policy.Rule{Name: place + "callers_may_allow", Host: host})
		}
		if profile.Egress.Open {
			b.addRule(policy.Rule{Name: place + "open", Host: netaddr.Anything})
		}
	}
	for _, rule := range p.MCP.Rules() {
		b.addRule(rule)
	}
	if p.Classifier.URL != "" {
		b.addService(root, cdx.Service{
			BOMRef: "endpoint:classifier", Group: modelGroup, Name: "classifier", Description: "The operator's classifier, which Caisson itself calls.",
			Endpoints: endpointOf(p.Classifier.URL), Authenticated: new(p.Classifier.TokenFile != ""), Properties: properties("rule", "classifier.url"),
		})
	}
}

func (b *Bill) addRule(rule policy.Rule) {
	host := rule.Host.String()
	service := b.addService(root, cdx.Service{BOMRef: "endpoint:host:" + host, Group: egressGroup, Name: host, CrossesTrustBoundary: new(true)})
	addProperty(&service.Properties, "rule", rule.Name)
	addProperty(&service.Properties, "secret", rule.Secret)
	if rule.Secret != "" {
		service.Authenticated = new(true)
	}
	if rule.Host.IsBlanket() {
		service.Description = "Any public host, and so any public model."
	}
	if provider := providerOf(rule.Host); provider != "" {
		service.Group, service.Provider = modelGroup, &cdx.OrganizationalEntity{Name: provider}
	}
	for _, pattern := range rule.Paths {
		addProperty(&service.Properties, "path", pattern.String())
		if slices.ContainsFunc(modelPaths, func(part string) bool { return strings.Contains(pattern.String(), part) }) {
			service.Group = modelGroup
		}
	}
	if slices.Contains(rule.Ports, ollamaPort) {
		service.Group = modelGroup
	}
	for _, port := range rule.Ports {
		// The rule does not say whether TLS is used on other ports.
		address := fmt.Sprint("tcp://", net.JoinHostPort(host, strconv.Itoa(int(port))))
		if scheme := map[uint16]string{80: "http", 443: "https"}[port]; scheme != "" && !strings.Contains(host, ":") {
			address = scheme + "://" + host
		}
		if !strings.ContainsAny(host, "*/") {
			addOnce(&service.Endpoints, address)
		}
	}
}
