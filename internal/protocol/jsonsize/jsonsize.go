// Package jsonsize measures text before it is written as JSON, where it may take six times the memory.
package jsonsize

import "unicode/utf8"

// Of is the length of what encoding/json writes for the text, without its quotes.
func Of(text string) (size int) {
	for len(text) > 0 {
		r, width := utf8.DecodeRuneInString(text)
		switch text = text[width:]; {
		case r == '"', r == '\\', r == '\n', r == '\r', r == '\t', r == '\b', r == '\f':
			size += len(`\n`)
		case r < ' ', r == '<', r == '>', r == '&', r == '\u2028', r == '\u2029':
			size += len(`\u0000`)
		case r == utf8.RuneError && width == 1:
			size += len(`\ufffd`)
		default:
			size += width
		}
	}
	return size
}
