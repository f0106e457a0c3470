package policy

import (
	"fmt"
	"regexp"
	"slices"
)

// DefaultTeam is the operator's.
const DefaultTeam = "default"

var teamName = regexp.MustCompile(`^[a-z][a-z0-9-]{0,62}$`)

// ParseTeamName returns one that is fit for a folder, and for the start of a public template's name.
func ParseTeamName(text string) (string, error) {
	if !teamName.MatchString(text) {
		return "", fmt.Errorf("%.100q is not a team's name, which is up to 63 small letters, digits and dashes, and starts with a letter", text)
	}
	return text, nil
}

// Teams are those that something of the host's is shared with. Nil is the operator's alone.
type Teams []string

// Has reports whether it is shared with a team.
func (t Teams) Has(team string) bool {
	return slices.Contains(t, team) || t == nil && team == DefaultTeam
}

func (t *Teams) reader() reader { return list((*[]string)(t), ParseTeamName) }
