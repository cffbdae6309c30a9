package secrets

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	controlEscapes = []string{`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`}
	doubleQuoted   = strings.NewReplacer(append([]string{`"`, `\"`}, controlEscapes...)...)
	singleQuoted   = strings.NewReplacer(append([]string{`'`, `\'`}, controlEscapes...)...)
)

// encodingsOf returns the ways in which programs print a secret without meaning to hide it:
// as it is, inside a quoted string, inside a URL, and line by line.
func encodingsOf(secret string) []string {
	if secret = strings.TrimSpace(secret); len(secret) < shortestSecret {
		return nil
	}
	quoted, _ := json.Marshal(secret)
	inQuery := url.QueryEscape(secret)
	encodings := []string{
		secret, string(quoted[1 : len(quoted)-1]), doubleQuoted.Replace(secret), singleQuoted.Replace(secret), asciiOnly(doubleQuoted.Replace(secret)),
		inQuery, strings.ReplaceAll(inQuery, "+", "%20"), url.User(secret).String(),
	}
	for line := range strings.Lines(secret) {
		if line = strings.TrimSpace(line); len(line) >= shortestPart {
			encodings = append(encodings, line)
		}
	}
	return encodings
}

// asciiOnly escapes as Python's json.dumps does.
func asciiOnly(text string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit >= ' ' && unit < utf8.RuneSelf {
			escaped.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}
