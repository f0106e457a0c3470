package guard

import "bytes"

const (
	pemStart = "-----BEGIN "
	pemEnd   = "-----END "
	// keyLine is how much base64 makes a line part of a key, and longestMargin how much may come before it.
	keyLine, longestMargin = 40, 80
	longestKey             = 32 << 10
)

// privateKey finds a whole block, or as much of it as there is.
func privateKey(c *cursor, i int, prefix string) match {
	if !c.has(i, prefix) {
		return match{}
	}
	label := i + len(prefix)
	at := c.skip(label, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 ", 40)
	if !c.has(at, "-----") || !bytes.Contains(c.text[label:at], []byte("PRIVATE KEY")) {
		return match{}
	}
	body := skipToKey(c, at+len("-----"))
	c.protect(i, body-i+4)
	whole := func(end int) match {
		return match{"private-key", i, c.skip(c.skip(end+len(pemEnd), string(c.text[label:at]), at-label), "-", 5)}
	}
	if c.run(body, base64Std, 24) < body+24 {
		// In a log, a diff or a comment, each line has a margin.
		c.protect(i, body-i+longestMargin/4)
		end := keyLineEnd(c, c.skip(at+len("-----"), "\r", 1))
		if end == 0 {
			return match{}
		}
		if found := c.findKeyEnd(end); c.starved {
			return match{}
		} else if found > 0 {
			return whole(found)
		}
		for next := end; next > 0 && next < i+longestKey; next = keyLineEnd(c, c.skip(end, "\r", 1)) {
			end = next
		}
		return match{"private-key", i, end}
	}
	end := c.run(body, pemQuoted, longestKey)
	if c.starved || isMadeUp(c.text[body:end]) || isOnlyKeyHeader(c.text[body:end]) && (c.has(end, "...") || c.has(end, "…") || c.has(end, pemEnd)) {
		return match{}
	}
	if c.has(end, pemEnd) {
		return whole(end)
	}
	if end = c.run(body, pemBody, longestKey); c.starved {
		return match{}
	}
	return match{"private-key", i, body + len(bytes.TrimRight(c.text[body:end], " \t\r\n\\"))}
}

// isOnlyKeyHeader reports whether a key stops within its first line, as in a manual. In a long RSA key,
// and in any of OpenSSH's, nothing in that line is secret.
func isOnlyKeyHeader(body []byte) bool {
	return len(body) <= 80 && (bytes.HasPrefix(body, []byte("MII")) && body[3] >= 'C' || bytes.HasPrefix(body, []byte("b3BlbnNzaC1rZXktdjE")))
}

// keyLineEnd returns the end of the line after the line break at i, if it ends in a key's base64, or else zero.
func keyLineEnd(c *cursor, i int) int {
	if c.at(i) != '\n' {
		return 0
	}
	end := c.run(i+1, sentence, longestMargin+80)
	if base64Std.tail(c.text[i+1:end]) < keyLine {
		return 0
	}
	return end
}

// findKeyEnd returns the place of the next block's last line, or zero. Like run, it reads nothing twice.
func (c *cursor) findKeyEnd(i int) int {
	known, from, limit := &c.withoutKeyEnd, c.base+int64(i), i+longestKey/2
	if from < known.from || from > known.to {
		known.from, known.to = from, from
	}
	at, stop := int(known.to-c.base), min(limit, len(c.text))
	if found := bytes.Index(c.text[min(at, stop):stop], []byte(pemEnd)); found >= 0 {
		known.to += int64(found)
		return at + found
	}
	known.to = max(known.to, c.base+int64(stop-len(pemEnd)))
	c.at(limit - 1)
	return 0
}

// skipToKey passes over the line breaks, quotes and header lines before a key's base64.
func skipToKey(c *cursor, i int) int {
	for headers, limit := 0, i+256; i < limit; {
		switch b := c.at(i); {
		case b == '\\' && oneOf(c.at(i+1), "nr"):
			i += 2
		case oneOf(b, " \t\r\n\\\"',+#"):
			i++
		case headers < 4 && (c.has(i, "Proc-Type:") || c.has(i, "DEK-Info:") || c.has(i, "Version:") || c.has(i, "Comment:")):
			i, headers = c.run(i, sentence, 100), headers+1
		default:
			return i
		}
	}
	return i
}
