package guard

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
)

// Credentials that have no mark of their own, and are known by what comes before them.

// afterSeparator finds the value in NAME=value, "name": "value", <name>value, ("name", "value") and the like.
func afterSeparator(x *index, c *cursor, i int) match {
	sign, last := c.text[i], c.before(i)
	if sign == ',' && last != '"' && last != '\'' || sign == '>' && !letter.has(last) {
		return match{}
	}
	rest, name := lastName(c.behind(i))
	if len(name) < 2 {
		return match{}
	}
	if sign == ':' && letter.has(last) && c.has(i, "://") {
		return urlPassword(c, i+len("://"))
	}
	if string(name) == "value" { // as in name: DB_PASSWORD, value: ...
		_, name = lastName(bytes.TrimRight(rest, " \r\n\"',"))
	}
	named := c.namingOf(name)
	switch {
	case named == namesNothing && sign == ':' && digit.tail(name) >= 8:
		return botToken(c, i)
	case named == namesNothing:
		c.hold = len(c.text) // the start of a "://" need not be held
		return match{}
	case endsInWord(rest, " public gpg pgp "):
		return match{}
	case sign == ',' && !opensPair(rest):
		return match{}
	case sign == '>' && c.at(i+1) == '@': // as in <user>:<password>@host
		return match{}
	case named == namesAnyKey && endsInWord(rest, secretWords), sign == ',' && named == namesPassword:
		named = namesKey
	}
	start := i + 1
	if sign != '>' {
		start = c.skip(start, "=>", 2)
	}
	m := value(c, start, named, sign == ',')
	if m.rule != "" && !c.starved {
		// A token's own name says more.
		whole := cursor{window: window{text: c.text[m.start:m.end], last: true}}
		if token := x.keywordAt(&whole, 0, credentialWord); token.rule != "" {
			m.rule = token.rule
		}
	}
	return m
}

// endsInWord is for names with a space in them, such as "Secret Key".
func endsInWord(text []byte, list string) bool {
	text, spaced := bytes.CutSuffix(text, []byte(" "))
	word := text[len(text)-letter.tail(text):]
	return spaced && len(word) >= 3 && listed(strings.ToLower(string(word)), list)
}

// opensPair reports whether a quoted name after text may be the first of a pair, and is not itself a value.
func opensPair(text []byte) bool {
	for n := len(text) - 1; n >= 0; n-- {
		if b := text[n]; b != '"' && b != '\'' && b != '\\' && b != ' ' && b != '.' && !urlSafe.has(b) {
			return b != ':'
		}
	}
	return true
}

// opening passes over what comes before a value, and returns its quote, if it has one.
func opening(c *cursor, i int) (start int, quote byte) {
	i = c.skip(i, " \t", 24)
	for colours := 0; colours < 3 && c.has(i, "\x1b["); colours++ {
		i = c.skip(c.skip(c.skip(i+2, "0123456789;", 16), "m", 1), " ", 1)
	}
	if b := c.at(i); (b == '\\' || b == 'b') && oneOf(c.at(i+1), `"'`) {
		i++
	}
	if b := c.at(i); oneOf(b, "\"'`") {
		return c.skip(i, string(b), 3), b
	}
	return i, 0
}

// Fourteen letters and digits hold 80 bits, which few issuers go below. A vaguer name needs a longer value.
const shortestKey, shortestBearer, shortestAnyKey = 14, 16, 20

func value(c *cursor, i int, named naming, needsQuote bool) match {
	start, quote := opening(c, i)
	if c.protect(start, 3); needsQuote && quote == 0 {
		return match{}
	}
	if named == namesPassword {
		return passwordValue(c, start, quote)
	}
	if named == namesAuthorization {
		for _, scheme := range [...]string{"bearer ", "basic ", "token ", "apikey ", "api-key ", "oauth ", "bot ", "ntlm ", "negotiate ", "ssws "} {
			if c.protect(start, len(scheme)); c.hasFolded(start, scheme) {
				return afterScheme(c, start, scheme)
			}
		}
		c.protect(start, 3)
	}
	end := c.run(start, token68, longestToken)
	if c.starved || end-start < shortestKey || oneOf(c.at(end), "([") {
		return match{}
	}
	text := bytes.TrimRight(c.text[start:end], ".")
	if len(text) < shortestKey || named == namesAnyKey && (len(text) < shortestAnyKey || isUUID(text)) || isPath(text) || isSetting(text) ||
		isPublic(text) || quote == 0 && isExpression(text) || !isRandom(text) || isPlaceholder(text) || isMadeUp(text) {
		return match{}
	}
	return match{"assigned-key", start, start + len(text)}
}

const rootFolders = " etc home mnt opt proc root run srv tmp usr var Users "

func isPath(text []byte) bool {
	return bytes.HasPrefix(text, []byte("./")) || bytes.HasPrefix(text, []byte("../")) || text[0] == '~' ||
		text[0] == '/' && (isWordy(text) || bytes.ContainsAny(sample(text), "._-") || listed(string(text[1:1+letter.head(text[1:])]), rootFolders))
}

// isSetting reports whether a value is itself a name=value.
func isSetting(text []byte) bool {
	name := urlSafe.head(sample(text))
	return name < 16 && name+1 < len(text) && text[name] == '=' && text[name+1] != '='
}

func isUUID(text []byte) bool {
	return len(text) == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-'
}

// publicStarts mark publishable keys, age recipients, digests, and public keys in SSH's form or in DER.
var publicStarts = [...]string{
	"pk_live_", "pk_test_", "pk.eyJ", "sb_publishable_", "age1", "sha256-", "sha384-", "sha512-", "AAAAB3Nza", "AAAAC3Nza", "AAAAE2Vj",
	"MIGfMA0G", "MIIBIjAN", "MIICIjAN", "MFkwEwYH", "MCowBQYD",
}

// isPublic reports whether a value is made to be published.
func isPublic(text []byte) bool {
	if slices.ContainsFunc(publicStarts[:], func(start string) bool { return bytes.HasPrefix(text, []byte(start)) }) {
		return true
	}
	// A Kubernetes sealed secret starts with the length of an RSA ciphertext: 256 or 512 bytes.
	return len(text) > 344 && text[0] == 'A' && oneOf(text[1], "Qg") && oneOf(text[2], "ABCD")
}

// isExpression reports whether a value without quotes is code, such as tls.X25519 or 0x1f.
func isExpression(text []byte) bool {
	owner, _, dotted := bytes.Cut(sample(text), []byte("."))
	return dotted && len(text) < 48 && len(owner) < 16 || len(text) <= 20 && bytes.HasPrefix(text, []byte("0x")) ||
		bytes.HasSuffix(text, []byte("Key")) || bytes.HasSuffix(text, []byte("Token")) ||
		bytes.HasSuffix(text, []byte("_key")) || bytes.HasSuffix(text, []byte("_token")) ||
		bytes.HasPrefix(text, []byte("!0,")) || bytes.HasPrefix(text, []byte("!1,")) // minified true and false
}

func passwordValue(c *cursor, start int, quote byte) match {
	const longest = 128
	// After a quote, these show that it closed a string.
	if first := c.at(start); oneOf(first, "[{(*") && quote == 0 || oneOf(first, "+,)") {
		return match{}
	}
	end := c.run(start, password, longest)
	if c.starved {
		return match{}
	}
	if end-start == longest {
		return value(c, start, namesKey, false)
	}
	text := c.text[start:end]
	if quote == 0 {
		// The next field of a query or a connection string is no part of it.
		for n, b := range text {
			if after := text[n+1:]; (b == ';' || b == '&' || b == ',') && isField(after) {
				text = text[:n]
				break
			}
		}
		if text = bytes.TrimRight(text, ",;.)}]:"); bytes.ContainsAny(text, "([{") || isExpression(text) {
			return match{}
		}
	} else if c.at(end) == ' ' {
		return match{}
	}
	if !isPassword(text, quote != 0) {
		return match{}
	}
	return match{"password", start, start + len(text)}
}

func isField(text []byte) bool {
	name := urlSafe.head(text)
	return name > 1 && name < len(text) && text[name] == '=' || name == len(text) && name > 3 && isWord(text[:letter.head(text)])
}

// isPassword tells a chosen password from a word, a variable or a type.
func isPassword(text []byte, quoted bool) bool {
	if len(text) < 6 || isPlaceholder(text) || namesItself(text) || isPath(text) || isVariable(text) || variety(text) < 4 || bytes.Contains(text, []byte("::")) {
		return false
	}
	m := mixtureOf(text)
	if m.lower+m.upper == 0 {
		return quoted && m.digits == len(text)
	}
	return m.digits+m.symbols > 0 && (quoted || text[0] != '&') || (quoted && m.upper > 0 || len(text) >= 12) && letter.head(text) == len(text) && !isWordy(text)
}

// namesItself reports whether a password is only a word for one, as in examples: password123.
func namesItself(text []byte) bool {
	word := bytes.TrimRight(text, "0123456789!")
	return len(text)-len(word) <= 4 && listed(strings.ToLower(string(word)), passwordWords+"passw0rd client_secret secret supersecret token x-oauth-basic ")
}

func isVariable(text []byte) bool {
	return oneOf(text[0], "$%@{") && urlSafe.head(text[1:]) >= len(text)-2 && (len(text) < 4 || isWordy(text))
}

// afterScheme finds the credential in "Bearer ..." and the like.
func afterScheme(c *cursor, i int, scheme string) match {
	start := i + len(scheme)
	c.protect(start, 3)
	end := c.run(start, token68, longestToken)
	if c.starved || end-start < 8 {
		return match{}
	}
	text := c.text[start:end]
	if scheme == "basic " {
		decoded, _ := base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text[:min(len(text), 512)], "="))
		_, word, paired := bytes.Cut(decoded, []byte(":"))
		if !paired || namesItself(word) || bytes.ContainsFunc(decoded, func(r rune) bool { return r < ' ' && r != '\n' || r > '~' }) || isPlaceholder(decoded) {
			return match{}
		}
	} else if len(text) < shortestBearer || !isRandom(text) || isPlaceholder(text) || isMadeUp(text) {
		return match{}
	}
	return match{"authorization", start, end}
}

// urlPassword finds the password in user:password@host.
func urlPassword(c *cursor, user int) match {
	colon := c.run(user, userInfo, 128)
	if c.at(colon) != ':' {
		return match{}
	}
	start, harmless := colon+1, 2
	if port := digit.head(c.text[start:min(start+6, len(c.text))]); port <= 5 && start+port == len(c.text) {
		harmless = port
	}
	// The user's name is held too, since it may be a token.
	c.protect(user, start-user+harmless)
	end := c.run(start, userInfo, 512)
	if c.at(end) != '@' || end-start < 3 {
		return match{}
	}
	text := c.text[start:end]
	if isPlaceholder(text) || isVariable(text) || variety(text) < 2 || namesItself(text) {
		return match{}
	}
	name := c.text[user:colon]
	if bytes.Equal(name, text) && isWordy(text) || len(text) < 6 && mixtureOf(text).lower == len(text) {
		return match{} // as in guest:guest and foo:bar
	}
	if len(name) >= 16 && isRandom(name) {
		start = user
	}
	return match{"url-password", start, end}
}

// botToken finds the second half of a Telegram bot's token, after its number.
func botToken(c *cursor, colon int) match {
	start := colon + 1
	if c.protect(start, 6); !c.has(start, "AA") {
		return match{}
	}
	if end := c.run(start, urlSafe, 36); end-start == 35 && isRandom(c.text[start:end]) {
		return match{"telegram-token", start, end}
	}
	return match{}
}

func addCredentialWords(x *index) {
	// Each of these is held from its first byte, since scanning stops there.
	add := func(word string, detect func(c *cursor, i int, word string) match) {
		x.add(word, credentialWord, func(c *cursor, i int, word string) match {
			if !c.hasFolded(i, word) {
				return match{}
			}
			m := detect(c, i, word)
			c.hold = i
			return m
		})
	}
	add("bearer ", afterScheme)
	for _, option := range []string{"--password ", "--token ", "--secret ", "--api-key ", "--client-secret ", "identified by "} {
		add(option, func(c *cursor, i int, option string) match {
			if option[2] == 'p' || option[0] == 'i' {
				return value(c, i+len(option), namesPassword, option[0] == 'i')
			}
			return value(c, i+len(option), namesKey, false)
		})
	}
	add("-u ", userOption)
	add("--user ", userOption)
}

// userOption finds the password in curl's -u user:password.
func userOption(c *cursor, i int, option string) match {
	if !bytes.Contains(c.behind(i), []byte("curl")) {
		return match{}
	}
	user, _ := opening(c, i+len(option))
	colon := c.run(user, localPart, 64)
	if c.at(colon) == '@' {
		colon = c.run(colon+1, dotted, 64)
	}
	if c.at(colon) != ':' {
		return match{}
	}
	c.protect(colon+1, 2)
	end := c.run(colon+1, password, 256)
	if end-colon > 256 || !isPassword(c.text[colon+1:end], true) {
		return match{}
	}
	return match{"password", colon + 1, end}
}
