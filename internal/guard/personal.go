package guard

import (
	"bytes"
	"strings"
)

// numberFormat is a way to write a personal number.
type numberFormat struct {
	rule string
	// shape has # for a digit, and A for a digit or capital.
	shape string
	valid func(digits []byte) bool
	// labels are words of which one must come shortly before, where ordinary numbers have the same shape.
	labels []string
}

// numberFormats are listed by the number of digits that they start with.
var numberFormats = [20][]numberFormat{
	0: {{"phone", "(###) ###-####", validNorthAmerican, nil}, {"phone", "(###)###-####", validNorthAmerican, nil}},
	3: {
		{"us-ssn", "###-##-####", validSSN, nil},
		{"us-ssn", "### ## ####", validSSN, []string{"ssn", "social"}},
		{"phone", "###-###-####", validNorthAmerican, nil},
		{"phone", "###.###.####", validNorthAmerican, nil},
		{"br-cpf", "###.###.###-##", validCPF, nil},
		{"ca-sin", "###-###-###", luhn, []string{"sin", "insurance"}},
		{"ca-sin", "### ### ###", luhn, []string{"sin", "insurance"}},
		{"uk-nhs", "### ### ####", validNHS, []string{"nhs"}},
	},
	4: {
		{"card", "#### #### #### ####", validCard, nil},
		{"card", "####-####-####-####", validCard, nil},
		{"card", "#### ###### #####", validCard, nil},
		{"card", "####-######-#####", validCard, nil},
		{"card", "#### ###### ####", validCard, nil},
		{"in-aadhaar", "#### #### ####", verhoeff, []string{"aadhaar", "aadhar"}},
	},
	6:  {{"se-personnummer", "######-####", luhn, []string{"personnummer", "pnr"}}},
	8:  {{"es-dni", "########A", validDNI, []string{"dni", "nif"}}},
	9:  {{"us-ssn", "#########", validSSN, []string{"ssn", "social"}}, {"nl-bsn", "#########", validBSN, []string{"bsn"}}, {"ca-sin", "#########", luhn, []string{"sin", "insurance"}}},
	10: {{"uk-nhs", "##########", validNHS, []string{"nhs"}}, {"phone", "##########", anyDigits, phoneLabels}},
	11: {{"br-cpf", "###########", validCPF, []string{"cpf"}}, {"pl-pesel", "###########", validPESEL, []string{"pesel"}}, {"phone", "###########", anyDigits, phoneLabels}},
	12: {{"in-aadhaar", "############", verhoeff, []string{"aadhaar", "aadhar"}}},
	15: {{"card", "###############", validCard, nil}},
	16: {{"card", "################", validCard, nil}},
	17: {{"cn-resident-id", "#################X", validResidentID, nil}},
	18: {{"cn-resident-id", "##################", validResidentID, nil}},
}

// idleDigits is how much of a number a silence releases. On a card, these name the issuer.
const idleDigits = 8

var everyLabel = []string{
	"ssn", "social", "sin", "insurance", "nhs", "aadhaar", "aadhar", "personnummer", "pnr", "dni", "nif", "bsn", "cpf", "pesel", "phone", "mobile", "tel", "fax", "call", "card", "cc",
}

var cardLabels, phoneLabels = []string{"card", "cc"}, []string{"phone", "mobile", "tel", "fax", "call"}

func personalNumber(c *cursor, i int) match {
	// Part of a fraction, a date, a version or a name.
	if last := c.before(i); last == '.' || last == '_' || last == '-' || (last == ':' || last == '/') && digit.has(c.before(i-1)) || !c.startsWord(i) {
		return match{}
	}
	if c.text[i] == '+' {
		return phone(c, i, i+1)
	}
	lead := digit.head(c.text[i:min(len(c.text), i+len(numberFormats))])
	if lead == len(numberFormats) {
		return match{}
	}
	if i+lead == len(c.text) && !c.last {
		// A counter at the end of a line is held only while it could become one of these.
		switch digits := c.text[i:]; {
		case hasLabel(c, i, everyLabel):
			c.protect(i, 4)
		case lead < idleDigits:
		case cardLength(digits) > 0:
			c.protect(i, cardLength(digits)/2)
		case hasBirthCentury(digits):
			c.protect(i, idleDigits)
		}
		c.at(i + lead)
		return match{}
	}
	// With a label, a card may be of any issuer, and a national number be written in any way.
	if lead >= 12 && luhn(c.text[i:i+lead]) && hasLabel(c, i, cardLabels) {
		if c.protect(i, 4); endsNumber(c, i+lead) {
			return match{"card", i, i + lead}
		}
		return match{}
	}
	next := c.text[min(i+lead, len(c.text)-1)]
	if c.text[i] == '0' && lead <= 5 && oneOf(next, " -()") && hasLabel(c, i, phoneLabels) {
		if m := phone(c, i, i); m.end > 0 || c.starved {
			return m
		}
	}
	// Most numbers in a log are years, or short and alone.
	if lead == 4 && next != ' ' && (next != '-' || cardLength(c.text[i:]) == 0) || lead == 3 && !oneOf(next, " -.") {
		return match{}
	}
	if lead >= 3 && lead <= 4 && !maySplitNumber(c.text[i+lead:]) || lead >= 6 && lead <= 12 && !mayHaveLabel(c, i) {
		return match{}
	}
	for n := range numberFormats[lead] {
		format := &numberFormats[lead][n]
		if lead < len(format.shape) && lead < 8 && format.shape[lead] != c.at(i+lead) || format.rule == "card" && cardLength(c.text[i:]) == 0 {
			continue
		}
		if m := format.detect(c, i); m.end > 0 || c.starved {
			return m
		}
	}
	return match{}
}

// maySplitNumber reports whether text may go on a number after its first group. In every format two digits come
// next, and the same sign ends that group within six.
func maySplitNumber(text []byte) bool {
	if len(text) < 8 {
		return true
	}
	group := digit.head(text[1:7])
	return group >= 2 && text[1+group] == text[0]
}

func (f *numberFormat) detect(c *cursor, i int) match {
	var buffer [18]byte
	digits := buffer[:0]
	for n := range len(f.shape) {
		switch want, b := f.shape[n], c.at(i+n); {
		case want == '#' && digit.has(b), want == 'A' && capitals.has(b), want == 'X' && b == 'X':
			digits = append(digits, b)
		case c.starved && (f.labels == nil || hasLabel(c, i, f.labels)):
			c.harmless = i + min(len(f.shape)/2, idleDigits)
			return match{}
		case c.starved:
			c.starved = false // whatever follows, the label is missing
			return match{}
		case want != b || want == '#':
			return match{}
		}
	}
	if f.labels != nil && !hasLabel(c, i, f.labels) || !f.valid(bytes.Clone(digits)) {
		return match{}
	}
	end := i + len(f.shape)
	if c.protect(i, min(len(f.shape)/2, idleDigits)); !endsNumber(c, end) {
		return match{}
	}
	if strings.HasPrefix(f.shape, "#### ") && inRowOfNumbers(c, i, end) {
		return match{}
	}
	if _, name := lastName(bytes.TrimRight(c.behind(i), ":= \"'")); f.rule == "card" && isMeasure(name) {
		return match{}
	}
	return match{f.rule, i, end}
}

func endsNumber(c *cursor, end int) bool {
	b := c.at(end)
	return (!alnum.has(b) || b == 'x' && digit.has(c.at(end+1))) && b != '_' && (b != '.' && b != '-' || !alnum.has(c.at(end+1)))
}

func inRowOfNumbers(c *cursor, start, end int) bool {
	last := c.before(start)
	return last == '[' || last == ' ' && digit.tail(c.behind(start - 1)[max(0, len(c.behind(start-1))-8):]) == 4 || c.at(end) == ' ' && c.run(end+1, digit, 4) == end+5
}

func isMeasure(name []byte) bool {
	words := wordsOf(name, nil)
	return len(words) > 0 && listed(words[len(words)-1], " id seed hash size bytes offset inode ns nonce count total sum seq ")
}

// labelReach is how far before a number its label may start.
const labelReach = 32

// labelStarts has a bit for each label's third letter, by its first two.
var labelStarts = func() (starts [32 * 32]uint32) {
	for _, label := range everyLabel {
		if len(label) > 2 { // the shorter one is a card's, which is not asked about here
			starts[int(label[0]&31)<<5|int(label[1]&31)] |= 1 << (label[2] & 31)
		}
	}
	return starts
}()

// mayHaveLabel is a quick test that most numbers fail. Every format of 6 to 12 digits in a row needs a label.
func mayHaveLabel(c *cursor, i int) bool {
	var pair, found uint32
	for _, b := range c.text[max(0, i-labelReach):i] {
		found |= labelStarts[pair] >> (b & 31)
		pair = (pair<<5 | uint32(b&31)) % (32 * 32)
	}
	return found&1 != 0
}

// hasLabel reports whether one of the words is shortly before i.
func hasLabel(c *cursor, i int, labels []string) bool {
	var buffer [labelReach]byte
	near := c.text[max(0, i-len(buffer)):i]
	for n, b := range near {
		buffer[n] = b | 0x20
	}
	for _, label := range labels {
		for at := 0; ; at++ {
			next := bytes.Index(buffer[at:len(near)], []byte(label))
			if next < 0 {
				break
			}
			if at += next; at+len(label) < len(near) && isLower(near[at+len(label)]) {
				continue
			}
			// A short one must start a word, since a digest in hex may end in "cc".
			if last := c.before(i - len(near) + at); len(label) > 3 || !isLower(last) && !digit.has(last) {
				return true
			}
		}
	}
	return false
}

// phone finds 10 to 15 digits from first on: a country code after a plus sign, or else a trunk prefix.
func phone(c *cursor, i, first int) match {
	c.protect(i, 5)
	var buffer [16]byte
	digits, end, firstGroup := buffer[:0], first, 0
	for at := end; len(digits) < len(buffer); at++ {
		b := c.at(at)
		if digit.has(b) && (b != '0' || at != i+1 || first == i) {
			digits, end = append(digits, b), at+1
			continue
		}
		if firstGroup == 0 {
			firstGroup = len(digits)
		}
		if len(digits) == 0 || firstGroup > 3 && (firstGroup > 6 || first > i && b != ' ') || !oneOf(b, " -()") || at-end >= 2 || at > end && b == c.text[end] {
			break
		}
	}
	if len(digits) < 10 || len(digits) > 15 || !endsNumber(c, end) || c.at(end) == ':' {
		return match{}
	}
	if digits[0] == '1' && (len(digits) != 11 || digits[1] < '2') || first > i && firstGroup > 3 && len(digits) < 11 {
		return match{}
	}
	return match{"phone", i, end}
}

// ibanLengths gives each country's length.
const ibanLengths = " AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DK18 DO28 EE20 EG29 ES24 FI18 FO18 FR27" +
	" GB22 GE22 GI23 GL18 GR27 GT28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 MC27 MD24 ME22 MK19" +
	" MR27 MT31 MU30 NL18 NO15 PK24 PL28 PS29 PT25 QA29 RO24 RS22 SA24 SC31 SE24 SI19 SK24 SM27 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20"

func iban(c *cursor, i int) match {
	if !c.startsWord(i) || !isUpper(c.at(i+1)) || !digit.has(c.at(i+2)) || !digit.has(c.at(i+3)) {
		return match{}
	}
	entry := strings.Index(ibanLengths, string(c.text[i:i+2]))
	if entry < 0 {
		return match{}
	}
	c.protect(i, 6)
	length, end := decimal([]byte(ibanLengths[entry+2:entry+4])), i
	account := make([]byte, 0, 34)
	for ; len(account) < length; end++ {
		if len(account)%4 == 0 && c.at(end) == ' ' {
			end++
		}
		if !capitals.has(c.at(end)) {
			return match{}
		}
		account = append(account, c.text[end])
	}
	if !validIBAN(account) || alnum.has(c.at(end)) {
		return match{}
	}
	return match{"iban", i, end}
}
