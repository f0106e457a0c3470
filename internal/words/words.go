// Package words reads a command line where there is no shell to do it.
package words

import "strings"

// Split splits a command line as a shell would. If a shell would do more
// than remove its quotes, it names that syntax instead.
func Split(line string) (words []string, syntax string) {
	var word []byte
	var quote byte
	inWord := false
	line = strings.TrimLeft(line, " \t\n")
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			word = append(word, c)
		case c == '\\' && i+1 < len(line) && line[i+1] == '\n':
			i++
		case c == '\\' && i+1 < len(line) && (quote == 0 || strings.IndexByte("$`\"\\", line[i+1]) >= 0):
			i++
			word, inWord = append(word, line[i]), true
		case c == '$' || c == '`':
			return nil, "a substitution (" + string(c) + ")"
		case quote != 0:
			word = append(word, c)
		case c == '\'' || c == '"':
			quote, inWord = c, true
		case c == '\n' && strings.Trim(line[i:], " \t\n") != "":
			return nil, "more than one line"
		case c == ' ' || c == '\t' || c == '\n':
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
		case c == '=' && len(words) == 0:
			return nil, "an assignment"
		case strings.IndexByte("|&;<>()*?[{", c) >= 0, !inWord && strings.IndexByte("#~!", c) >= 0:
			return nil, "an unquoted " + string(c)
		default:
			word, inWord = append(word, c), true
		}
	}
	if quote != 0 {
		return nil, "a quote that is not closed"
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, ""
}
