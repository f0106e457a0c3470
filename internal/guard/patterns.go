package guard

import "slices"

// patternKinds are the kinds that a patternScanner finds, and patternAnchors their anchors.
var (
	patternKinds   = [...]Kind{Credential, Personal, Injection}
	patternAnchors = [...]anchors{credentialWord | separator, number | countryCode | emailSign, injectionWord | invisible}
)

func anchorsOf(kind Kind) anchors {
	if k := slices.Index(patternKinds[:], kind); k >= 0 {
		return patternAnchors[k]
	}
	return 0
}

// detect asks the detectors of one kind about a place.
func (x *index) detect(c *cursor, i int, found anchors) match {
	c.begin(i)
	m := x.dispatch(c, i, found)
	if m.rule != "" && found&credentialWord == 0 && m.end-m.start < longestInNoise && isNoise(c.behind(i)) {
		return match{}
	}
	return m
}

// longestInNoise bounds the matches that compressed data can hold, such as one after "pw:". A mask would ruin it.
const longestInNoise = 32

// isNoise reports whether text is like random bytes, which no encoding of text and no terminal's output is.
func isNoise(text []byte) bool {
	controls, high := 0, 0
	for _, b := range text {
		if b >= 0x80 {
			high++
		} else if b < ' ' && !oneOf(b, "\x00\x01\x02\a\b\t\n\r\x0e\x0f\x1b") {
			controls++
		}
	}
	return controls >= 2 && high >= 16
}

func (x *index) dispatch(c *cursor, i int, found anchors) match {
	switch {
	case found&separator != 0:
		return afterSeparator(x, c, i)
	case found&credentialWord != 0:
		return x.keywordAt(c, i, credentialWord)
	case found&number != 0:
		return personalNumber(c, i)
	case found&countryCode != 0:
		return iban(c, i)
	case found&emailSign != 0:
		return email(c, i)
	case found&invisible != 0:
		if m := hiddenUnicode(c, i); m.end > 0 || c.starved {
			return m
		}
	}
	if found&injectionWord != 0 {
		return x.keywordAt(c, i, injectionWord)
	}
	return match{}
}

// patternScanner finds credentials, personal data and injections.
type patternScanner struct {
	actions Actions
	wanted  anchors
	cursor  cursor
	at      int64
	// done is, for each kind, the offset before which there is nothing more to ask.
	done [len(patternKinds)]int64
}

func (s *patternScanner) place() int64 { return s.at }

func (s *patternScanner) scan(w window, findings []Finding) ([]Finding, int64) {
	x, c, hold := sharedIndex(), &s.cursor, len(w.text)
	c.window = w
	stop := len(w.text)
	for i, found := range x.each(w.text, int(s.at-w.base), s.wanted) {
		for k, kind := range &patternKinds {
			if found&patternAnchors[k] == 0 || w.base+int64(i) < s.done[k] {
				continue
			}
			if m := x.detect(c, i, found&patternAnchors[k]); c.starved {
				stop, hold = i, min(hold, c.hold)
			} else if m.end > 0 {
				s.done[k] = w.base + int64(m.end)
				if m.rule != "" {
					findings = append(findings, Finding{kind, m.rule, w.base + int64(m.start), s.done[k], s.actions[kind]})
				}
			}
		}
		if stop == i {
			break
		}
	}
	// An e-mail address is only known by its sign, and starts before it.
	if s.wanted&emailSign != 0 && !w.last && (stop == len(w.text) || localPart.has(w.text[stop])) {
		hold = min(hold, localStart(c, stop))
	}
	s.at, c.window = w.base+int64(stop), window{}
	return findings, w.base + int64(hold)
}

func (s *patternScanner) harmless(w window) int64 {
	x, c, until := sharedIndex(), s.cursor, len(w.text)
	c.window = w
	for i, found := range x.each(w.text, int(s.at-w.base), s.wanted) {
		if i >= until {
			break
		}
		for k, own := range &patternAnchors {
			if found&own == 0 || w.base+int64(i) < s.done[k] {
				continue
			}
			if m := x.detect(&c, i, found&own); c.starved {
				until = min(until, c.harmless)
			} else if m.rule != "" {
				until = min(until, m.start)
			}
		}
	}
	return w.base + int64(until)
}
