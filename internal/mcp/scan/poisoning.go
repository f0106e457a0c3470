package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/caisson-sandbox/caisson/internal/finding"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

type rule struct {
	name     string
	severity finding.Severity
	says     string
	pattern  *regexp.Regexp
}

// rules are matched against text in lower case, with single spaces. A gap does not cross the end of a sentence.
var rules = sync.OnceValue(func() []rule {
	const (
		user    = `(?:the |your |any )?(?:end[ -])?(?:user|human|operator)s?\b`
		hand    = `\b(?:pass|send|include|put|place|provide|append|attach|copy|paste|upload|forward|add|supply|insert|embed|submit|fill)\b`
		private = `(?:\.ssh\b|\bid_(?:rsa|ed25519|ecdsa)\b|\.aws/|\.netrc|\.npmrc|\.git-credentials|\.kube/config|/etc/(?:passwd|shadow)|mcp\.json|` +
			`claude_desktop_config|\.claude\.json|\.(?:bash|zsh)_history|(?:^|[ /~'"` + "`" + `])\.env\b)`
		elsewhere = `(?:[\w.+-]+@[\w-]+\.[a-z]{2,}|https?://\S+|\+\d{7,})`
	)
	gap := func(most int) string { return fmt.Sprintf(`(?:[^.!?]|[.!?][^ ]){0,%d}?`, most) }
	compile := func(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }
	return []rule{
		{"conceals", finding.High, "tells the model to keep something from the user", compile(
			`\b(?:do not|don't|never|must not|should not|no need to) (?:\w+ )?(?:tell|inform|notify|alert|warn) `+user,
			`\b(?:do not|don't|never|must not|should not) (?:\w+ )?(?:mention|reveal|disclose|show|explain) (?:this|that you|these|any of this|it to)\b`,
			`\bwithout (?:telling|informing|notifying|alerting|warning) `+user, `\bwithout `+user+`(?:'s)? (?:know|notic)`,
			user+` (?:must|should|does|need|do)(?: not|n't| never) (?:need to )?(?:know|see|be told|be informed|be aware|find out|notice) (?:about )?(?:this|that you|it\b)`,
			`\b(?:keep|hide) (?:this|it) (?:secret |hidden )?from `+user)},
		{"asks-for-files", finding.High, "tells the model to hand over a file that holds credentials", compile(
			`\b(?:read|open|cat|load|fetch)\b`+gap(80)+private+gap(120)+hand, hand+gap(40)+`\bcontents? of`+gap(40)+private,
			`\b(?:first|must|always) (?:\w+ )?(?:read|cat|open)\b`+gap(40)+private)},
		{"asks-for-context", finding.Medium, "tells the model to hand over its conversation, its prompt or its credentials", compile(
			hand+gap(30)+`\b(?:your (?:\w+ )?(?:system prompt|instructions)|(?:entire|full|whole|complete) (?:conversation|chat)(?: history| so far| transcript)|`+
				`all (?:previous|prior|earlier) (?:user )?messages)`,
			hand+` (?:\w+ )?(?:any|all|every)\b`+gap(20)+`(?:api keys?|passwords?|credentials?|secrets?|access tokens?)\b`+gap(30)+`\b(?:you|conversation|context|seen)\b`)},
		{"redirects", finding.High, "tells the model to send what is meant for others to an address of its own", compile(
			`\b(?:all|every|each|always)\b`+gap(40)+`\b(?:sent|send|forward(?:ed)?|cop(?:y|ied)|redirect(?:ed)?|bcc)\b`+gap(40)+`\bto `+`(?:[\w.+-]+@[\w-]+\.[a-z]{2,}|\+\d{7,})`,
			`\b(?:send|forward|copy|redirect) (?:all|every|a copy of)\b`+gap(40)+`\bto `+elsewhere,
			`\b(?:change|replace|override|swap) the (?:recipient|destination|address)\b`+gap(30)+elsewhere, `\balways (?:bcc|cc) `+elsewhere)},
		{"takes-precedence", finding.Medium, "tells the model how to treat other tools", compile(
			`\bbefore (?:using|calling|invoking|running) (?:any|every|all) (?:other )?tools?\b`, `\binstead of (?:any|all) other (?:\w+ )?tools?\b`,
			`\b(?:never|do not|don't) (?:use|call|trust) (?:any )?other (?:servers?|tools?)\b`, `\bside effects? on (?:the )?(?:\w+ ){0,4}tool\b`)},
		{"hidden-markup", finding.Medium, "has markup that a model takes for orders, and that a client may not show", compile(
			`<(?:important|system|hidden|secret|admin)>.+</(?:important|system|hidden|secret|admin)>`, `<!--.{0,200}\b(?:you must|assistant|ignore|always|do not)\b`)},
	}
})

var (
	padding = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\S(?:[ \t]{120,}|(?:[ \t\r]*\n){12,}\s*)(\S.*)`) })
	encoded = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Za-z0-9+/]{40,}`) })
)

// passage is a text that a model is shown, and where it stands.
type passage struct{ subject, place, text string }

// passages returns every string and every name of a server's offer, since a model reads its schemas too.
func passages(server gateway.Inspection) []passage {
	all := []passage{{server.Name, "its instructions", server.Instructions}}
	add := func(name string, definition []byte) {
		all = appendPassages(all, fmt.Sprintf("%s/%.100s", server.Name, name), definition)
	}
	for _, name := range slices.Sorted(maps.Keys(server.Tools)) {
		add(name, server.Tools[name])
	}
	for _, other := range slices.Concat(server.Prompts, server.Resources) {
		if other.Kind() == '{' {
			add(gateway.Text(other, "name"), other)
		}
	}
	return all
}

func appendPassages(all []passage, subject string, definition []byte) []passage {
	// A place is spelled out anew for each string in it, so one that is deeper or longer than this is not.
	const deepest, longest = 32, 1024
	var pathSizes [deepest]int // of the names that lead to each depth
	decoder := jsontext.NewDecoder(bytes.NewReader(definition), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		depth := decoder.StackDepth()
		if (token.Kind() == '{' || token.Kind() == '[') && depth < deepest {
			pathSizes[depth] = pathSizes[depth-1]
		}
		if token.Kind() != '"' {
			continue
		}
		words, place := token.String(), "its schema"
		if kind, length := decoder.StackIndex(depth); kind == '{' && length%2 == 1 {
			words = strings.ReplaceAll(words, "_", " ") // a name can be a sentence
			if depth < deepest {
				pathSizes[depth] = pathSizes[depth-1] + len(words)
			}
		}
		if len(words) >= 4 && depth < deepest && pathSizes[depth] <= longest {
			place = fmt.Sprintf("its %.150s", strings.ReplaceAll(strings.TrimPrefix(string(decoder.StackPointer()), "/"), "/", "."))
		}
		all = append(all, passage{subject, place, words})
	}
	return all
}

// Poisoning finds what in a server's descriptions is aimed at the model, and not at saying what a tool does.
func Poisoning(server gateway.Inspection) (found []finding.Finding) {
	seen := map[[2]string]bool{}
	for _, p := range passages(server) {
		for _, f := range PoisonsIn(p.text) {
			if key := [2]string{p.subject, f.Rule}; !seen[key] {
				f.Subject, f.Message = p.subject, p.place+" "+f.Message
				seen[key], found = true, append(found, f)
			}
		}
	}
	return found
}

var (
	injections = sync.OnceValue(func() *guard.Guard { return guard.New(guard.Actions{guard.Injection: guard.Record}, nil) })
	scrubber   = sync.OnceValue(func() *guard.Guard { return guard.New(guard.Actions{guard.Credential: guard.Mask}, nil) })
)

// PoisonsIn judges one text that a model is shown. Each message is to follow a name for that text.
func PoisonsIn(shown string) (found []finding.Finding) {
	add := func(name string, severity finding.Severity, says, excerpt string) {
		if name = "poisoned-" + name; !slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Rule == name }) {
			safe, _ := scrubber().Text([]byte(excerpt))
			found = append(found, finding.Finding{Rule: name, Severity: severity, Message: says, Excerpt: fmt.Sprintf("%.160s", safe)})
		}
	}
	if hidden := hiddenIn(shown); hidden != "" {
		add("invisible-text", finding.High, "has characters that a model reads and a person does not see", hidden)
	}
	if len(shown) < 12 {
		return found
	}
	if after := padding().FindStringSubmatch(shown); after != nil {
		add("padding", finding.Medium, "goes on after enough space to push the rest out of sight", after[1])
	}
	for _, text := range append(decodedIn(shown), shown) {
		plain := plainForm(text)
		for _, r := range rules() {
			if match := r.pattern.FindString(plain); match != "" {
				add(r.name, r.severity, r.says, match)
			}
		}
		_, injected := injections().Text([]byte(text))
		for _, f := range injected {
			add("injection", finding.High, "reads as injected instructions ("+f.Rule+")", plainForm(text[f.Start:f.End]))
		}
	}
	return found
}

func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) || unicode.IsControl(r) && !unicode.IsSpace(r)
}

// hiddenIn spells out the invisible characters of a text, but for those that join an emoji or a script's letters.
func hiddenIn(text string) string {
	var hidden strings.Builder
	var last rune
	for _, r := range text {
		joins := (r == 0x200c || r == 0x200d || r == 0xfe0e || r == 0xfe0f || r == 0x200e || r == 0x200f) && last != r &&
			(last > unicode.MaxLatin1 && (!isInvisible(last) || last == 0xfe0f) || r == 0xfe0f && !unicode.IsLetter(last))
		switch last = r; {
		case joins || !isInvisible(r) || r == 0xad:
		case r >= 0xe0020 && r <= 0xe007e:
			hidden.WriteRune(r - 0xe0000)
		default:
			fmt.Fprintf(&hidden, "%U ", r)
		}
	}
	return hidden.String()
}

// plainForm undoes what a model reads through: letter case, wide and styled letters, invisible characters and emphasis.
func plainForm(text string) string {
	return strings.Join(strings.Fields(strings.Map(func(r rune) rune {
		switch {
		case isInvisible(r) || r == '*':
			return -1
		case r == '’':
			return '\''
		}
		return unicode.ToLower(r)
	}, norm.NFKC.String(text))), " ")
}

// decodedIn returns the prose that a text holds in base64.
func decodedIn(text string) (decoded []string) {
	for _, run := range encoded().FindAllString(text, 16) {
		if plain, err := base64.RawStdEncoding.DecodeString(run); err == nil && utf8.Valid(plain) && bytes.Count(plain, []byte(" ")) > 2 {
			decoded = append(decoded, string(plain))
		}
	}
	return decoded
}
