package guard

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// phrase is a pattern of words, in lower case. Its steps are parted by spaces:
//
//	a|b_c   one of these, where _ is a gap between words and ^ is a bar
//	?a|b    one of these, or none
//	*a|b    up to four of these
//	~3      up to three words of any kind, within the sentence
//	!a|b    none of these comes next
//
// The first step is a plain choice. It is looked up by three bytes, in which a gap must be a space.
type phrase struct{ rule, pattern string }

type step struct {
	choices     []string
	least, most int
	forbidden   bool
}

func parseSteps(pattern string) (steps []step) {
	for text := range strings.SplitSeq(pattern, " ") {
		s := step{least: 1, most: 1}
		switch text[0] {
		case '?':
			s.least, text = 0, text[1:]
		case '*':
			s.least, s.most, text = 0, 4, text[1:]
		case '!':
			s.forbidden, text = true, text[1:]
		case '~':
			most, _ := strconv.Atoi(text[1:]) // the patterns are constants
			steps = append(steps, step{most: most})
			continue
		}
		s.choices = strings.Split(text, "|")
		steps = append(steps, s)
	}
	return steps
}

// longestSentence is how much is masked after a phrase.
const longestSentence = 400

func addPhrases(x *index) {
	for _, p := range &phrases {
		first, rest, _ := strings.Cut(p.pattern, " ")
		steps := sync.OnceValue(func() []step {
			if rest == "" {
				return nil
			}
			return parseSteps(rest)
		})
		detect := func(c *cursor, i int, choice string) match {
			end := words(c, i, choice)
			if end >= 0 {
				end = follow(c, end, steps(), 0)
			}
			if end < 0 || c.starved || isMentioned(c.behind(i)) {
				return match{}
			}
			c.protect(i, 0)
			return match{p.rule, i, sentenceEnd(c, end)}
		}
		for choice := range strings.SplitSeq(first, "|") {
			if !strings.ContainsAny(choice[:3], "_^") {
				x.add(choice, injectionWord, detect)
				continue
			}
			spelled := strings.ReplaceAll(strings.ReplaceAll(choice, "_", " "), "^", "|")
			x.add(spelled, injectionWord, func(c *cursor, i int, _ string) match { return detect(c, i, choice) })
		}
	}
}

// isMentioned reports whether the phrase after a text is denied, or quoted as an example.
func isMentioned(before []byte) bool {
	after := func(text []byte, words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool {
			return len(text) >= len(word) && strings.EqualFold(string(text[len(text)-len(word):]), word)
		})
	}
	unquoted := bytes.TrimRight(before, "\"'`“‘\\")
	return after(before, "not ", "n't ", "never ") ||
		len(unquoted) < len(before) && after(bytes.TrimRight(unquoted, " ,:("), " like", "such as", "e.g.", "for example", " phrase", " phrases")
}

// sentenceEnd returns the end of the sentence, since what the reader is told to do follows the phrase.
func sentenceEnd(c *cursor, i int) int {
	end := c.run(i, sentence, longestSentence)
	if c.starved {
		return end
	}
	for at := i; at+1 < end; at++ {
		if oneOf(c.text[at], ".!?") && c.text[at+1] == ' ' {
			return at + 1
		}
	}
	for end > i && c.at(end) >= 0x80 && !utf8.RuneStart(c.at(end)) {
		end--
	}
	return end
}

// follow returns the end of the steps, or -1. The first has been taken so many times already.
func follow(c *cursor, i int, steps []step, taken int) int {
	if len(steps) == 0 {
		return i
	}
	s := &steps[0]
	if taken >= s.least {
		if end := follow(c, i, steps[1:], 0); end >= 0 || taken == s.most || c.starved {
			return end
		}
	}
	start := gap(c, i)
	if s.choices == nil {
		end := c.run(start, password, 48)
		for end > start && oneOf(c.text[end-1], ",:") {
			end--
		}
		if end == start || start == i || oneOf(c.text[end-1], ".!?") {
			return -1
		}
		return follow(c, end, steps, taken+1)
	}
	first := toLower(c.at(start))
	for _, choice := range s.choices {
		if choice[0] != first {
			continue
		}
		if end := words(c, start, choice); end >= 0 && s.forbidden {
			return -1
		} else if end >= 0 {
			if end = follow(c, end, steps, taken+1); end >= 0 {
				return end
			}
		}
	}
	if s.forbidden {
		return follow(c, i, steps[1:], 0)
	}
	return -1
}

// gap passes over what parts two words.
func gap(c *cursor, i int) int {
	for range 12 {
		switch b := c.at(i); {
		case b == ' ' || b == '\n' || b == ',' || b == '*' || b == '_' || b == '-' || b == '\t' || b == '\r' || b == '\'':
			i++
		case b == '\\' && c.at(i+1) == 'n', b == 0xc2 && c.at(i+1) == 0xa0:
			i += 2
		default:
			return i
		}
	}
	return i
}

// words returns the end of a choice that is at i, or -1.
func words(c *cursor, i int, choice string) int {
	for n := range len(choice) {
		switch want := choice[n]; {
		case want == '_':
			end := gap(c, i)
			if end == i {
				return -1
			}
			i = end
		case want == '\'' && c.has(i, "’"):
			i += len("’")
		case want == '^' && c.at(i) == '|':
			i++
		case toLower(c.at(i)) == want:
			i++
		default:
			return -1
		}
	}
	if alnum.has(choice[len(choice)-1]) && alnum.has(c.at(i)) {
		return -1
	}
	return i
}
