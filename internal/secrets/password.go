package secrets

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	passwordKey = `[^"]*(?:password|secret_?(?:access_?)?key|private_key)`
	fieldValue  = `"\s*:\s*("(?:[^"\\]|\\.)+")`
)

var (
	passwordField = regexp.MustCompile(`(?i)"` + passwordKey + fieldValue)
	// A key that merely ends in token is often a page's cursor.
	credentialField = regexp.MustCompile(`(?i)"(?:` + passwordKey + `|[^"]*secret|api_?key|(?:api|access|auth|refresh|(?:aws_?)?session)?_?token)` + fieldValue)
	urlWithUser     = regexp.MustCompile(`[a-z][a-z0-9+]*://[^"\s/]*@`)
)

// HoldsPassword reports whether a resource's value has a password or a secret key that is not a reference.
func HoldsPassword(value json.RawMessage) bool { return len(literals(passwordField, value)) > 0 }

// InResource returns the passwords, keys and tokens that a resource's value spells out.
func InResource(value json.RawMessage) []string {
	found := literals(credentialField, value)
	for _, start := range urlWithUser.FindAll(value, -1) {
		found = append(found, InURL(string(start))...)
	}
	return found
}

// InURL returns the passwords of a database's URL.
func InURL(address string) []string {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil
	}
	found := slices.Concat(parsed.Query()["password"], parsed.Query()["sslpassword"])
	if password, ok := parsed.User.Password(); ok {
		found = append(found, password)
	}
	return found
}

func literals(field *regexp.Regexp, value json.RawMessage) (found []string) {
	for _, match := range field.FindAllSubmatch(value, -1) {
		var text string
		if json.Unmarshal(match[1], &text) == nil && !strings.HasPrefix(text, "$var:") && !strings.HasPrefix(text, "$res:") {
			found = append(found, text)
		}
	}
	return found
}
