package guard

import (
	"slices"
	"strings"
)

// naming is what a name says about its value.
type naming int

const (
	namesNothing naming = iota
	// namesAnyKey is a name such as "key", which maps, caches and stores have too.
	namesAnyKey
	namesKey
	namesPassword
	namesAuthorization
)

const (
	keyWords      = " key apikey token secret secrets auth authentication credential credentials creds sessionid "
	passwordWords = " password passwd passphrase pass pwd pw "
	// secretWords beside "key" say that it opens something.
	secretWords = " api access secret private priv auth authentication app application master client account admin service subscription license licence" +
		" encryption encrypt decryption crypto aes hmac signing session shared consumer deploy "
	// aboutWords after one of those make it a fact about a credential, such as key_id.
	aboutWords = " id ids name names file filename path dir url uri endpoint host type kind length len size count index hash digest sha checksum" +
		" fingerprint thumbprint version prefix suffix format algorithm alg usage field label header code arn alias ref expiry expires time at" +
		" regex pattern policy prompt error message user username method mode mask scope share identifier" +
		" address addr contract symbol uuid guid class etag md nonce public pub "
	// openWords before one of those make it no secret, such as public_key.
	openWords = " public pub publishable cache primary foreign sort partition idempotency object row hash routing dedup lookup map index" +
		" page next continuation sync csrf xsrf gpg pgp host site resume pagination cursor change lock encrypted wrapped" +
		" example sample dummy fake mock invalid bad wrong expired "
)

// mentionsCredential is a quick test that most names fail.
func mentionsCredential(name []byte) bool {
	for n := 1; n < len(name); n++ {
		// The second test keeps out digits, which share their low bits with letters.
		if rarePairs[name[n-1]&31]>>(name[n]&31)&1 != 0 && name[n-1]&name[n]&0x40 != 0 {
			return true
		}
	}
	return false
}

// rarePairs has a bit for one pair of letters from each word that counts: kEY, tOKen, seCRet and CRedential,
// pASs, PW, AUth, sIG and sessIOn.
var rarePairs = [32]uint32{
	'e' & 31: 1 << ('y' & 31), 'o' & 31: 1 << ('k' & 31), 'c' & 31: 1 << ('r' & 31), 'a' & 31: 1<<('s'&31) | 1<<('u'&31),
	'p' & 31: 1 << ('w' & 31), 'i' & 31: 1<<('g'&31) | 1<<('o'&31),
}

// wordsOf splits a name such as dbPassword2 or API_KEY into words in lower case.
func wordsOf(name []byte, words []string) []string {
	lower := strings.ToLower(string(name))
	for i := 0; i < len(name); i++ {
		start := i
		if !letter.has(name[i]) {
			continue
		}
		for i+1 < len(name) && letter.has(name[i+1]) &&
			(isLower(name[i+1]) || isUpper(name[i]) && (i+2 == len(name) || !isLower(name[i+2]))) {
			i++
		}
		words = append(words, lower[start:i+1])
	}
	return words
}

// namingOf remembers names, since logs repeat them.
func (c *cursor) namingOf(name []byte) naming {
	if !mentionsCredential(name) {
		return namesNothing
	}
	known := &c.names[(5*len(name)+int(name[0])+3*int(name[len(name)-1]))%len(c.names)]
	if known.name != string(name) {
		known.name, known.naming = string(name), namingOf(name)
	}
	return known.naming
}

func namingOf(name []byte) naming {
	words := wordsOf(name, make([]string, 0, 8))
	for n := len(words) - 1; n >= max(0, len(words)-3); n-- {
		word := words[n]
		ends := func(suffix string) bool { return strings.HasSuffix(word, suffix) }
		switch {
		case word == "authorization":
			return namesAuthorization
		case string(name) == "PASS" || string(name) == "PWD": // a test's verdict, and the working folder
			return namesNothing
		case string(name) == "sig" || string(name) == "oauth_signature" || string(name) == "_gitlab_session":
			return namesKey
		case listed(word, passwordWords) || ends("password") || ends("passwd"):
			if n == len(words)-1 {
				return namesPassword
			}
			return namesKey
		case listed(word, keyWords) || ends("token") || ends("secret") || ends("key") && listed(word[:len(word)-3], " access secret private auth app master "):
			if n > 0 && listed(words[n-1], openWords) {
				return namesNothing
			}
			if word == "key" && !slices.ContainsFunc(words, func(word string) bool { return listed(word, secretWords) }) {
				return namesAnyKey
			}
			return namesKey
		case listed(word, aboutWords):
			return namesNothing
		}
	}
	return namesNothing
}

// lastName returns the name that text ends with, quotes and spaces apart, and what is before it.
func lastName(text []byte) (rest, name []byte) {
	for n := 0; n < 24 && len(text) > 0; n++ {
		if b := text[len(text)-1]; b == '"' || b == ' ' || b == '\'' || b == '\\' || b == ']' || b == '\t' {
			text = text[:len(text)-1]
		} else if b != 'm' {
			break
		} else if plain := trimColour(text); len(plain) < len(text) {
			text = plain
		} else {
			break
		}
	}
	start := len(text) - urlSafe.tail(text[max(0, len(text)-48):])
	if start > 0 && start < len(text) && text[start-1] == '\\' {
		start++
	}
	return text[:start], text[start:]
}
