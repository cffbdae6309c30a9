package secrets

import (
	"encoding/json"
	"regexp"
)

var literalPassword = regexp.MustCompile(`(?i)"[^"]*(?:password|secret_?(?:access_?)?key|private_key)"\s*:\s*("(?:[^"\\]|\\.)+")`)

var reference = regexp.MustCompile(`^"\$(var|res):`)

// HoldsPassword reports whether a resource's value has a password or a secret key that is not a reference.
func HoldsPassword(value json.RawMessage) bool {
	for _, match := range literalPassword.FindAllSubmatch(value, -1) {
		if !reference.Match(match[1]) {
			return true
		}
	}
	return false
}
