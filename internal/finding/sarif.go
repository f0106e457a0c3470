package finding

import (
	"net/url"
	"path"
	"strings"
)

const sarifSchema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"

type object = map[string]any

var (
	sarifLevels = [Never]string{Info: "note", Low: "note", Medium: "warning", High: "error"}
	// sarifScores are what code scanning services rank rules by.
	sarifScores = [Never]string{Info: "0.0", Low: "3.0", Medium: "5.5", High: "8.0"}
)

// SARIF returns the value to encode for SARIF 2.1.0. version is Caisson's.
func (r Report) SARIF(version string) any {
	worst := map[string]Severity{}
	for _, f := range r.Findings {
		worst[f.Rule] = max(worst[f.Rule], f.Severity)
	}
	rules, results, ruleIndex := []object{}, []object{}, map[string]int{}
	for _, f := range r.sorted() {
		if _, known := ruleIndex[f.Rule]; !known {
			ruleIndex[f.Rule] = len(rules)
			rules = append(rules, object{
				"id":                   f.Rule,
				"shortDescription":     object{"text": strings.ReplaceAll(f.Rule, "-", " ")},
				"defaultConfiguration": object{"level": sarifLevels[worst[f.Rule]]},
				"properties":           object{"tags": []string{"security"}, "security-severity": sarifScores[worst[f.Rule]]},
			})
		}
		results = append(results, object{
			"ruleId": f.Rule, "ruleIndex": ruleIndex[f.Rule], "level": sarifLevels[f.Severity], "message": sarifMessage(f.Message),
			"locations": f.sarifLocations(), "properties": object{"severity": f.Severity},
		})
	}
	notifications := []object{}
	for _, failure := range r.Failures {
		notifications = append(notifications, object{"level": "error", "message": sarifMessage(failure)})
	}
	run := object{
		"tool":        object{"driver": object{"name": "caisson scan " + r.Scanner, "version": version, "rules": rules}},
		"invocations": []object{{"executionSuccessful": len(r.Failures) == 0, "toolExecutionNotifications": notifications}},
		"results":     results,
	}
	if r.Details != nil {
		run["properties"] = object{"details": r.Details}
	}
	return object{"$schema": sarifSchema, "version": "2.1.0", "runs": []object{run}}
}

// sarifMessage keeps others' text from being read as a link or a placeholder.
func sarifMessage(text string) object {
	return object{"text": strings.NewReplacer("](", `\](`, "{", "{{", "}", "}}").Replace(text)}
}

func (f Finding) sarifLocations() []object {
	location := object{}
	if f.File != "" {
		uri := url.URL{Path: path.Clean(f.File)}
		if path.IsAbs(f.File) {
			uri.Scheme = "file"
		}
		physical := object{"artifactLocation": object{"uri": uri.String()}}
		if f.Line > 0 {
			region := object{"startLine": f.Line}
			if f.Excerpt != "" {
				region["snippet"] = object{"text": f.Excerpt}
			}
			physical["region"] = region
		}
		location["physicalLocation"] = physical
	}
	if f.Subject != "" {
		location["logicalLocations"] = []object{{"fullyQualifiedName": f.Subject}}
	}
	if len(location) == 0 {
		return []object{}
	}
	return []object{location}
}
