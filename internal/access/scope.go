// Package access says what the holder of an API token may do, and keeps the tokens.
package access

import (
	"fmt"
	"slices"
	"strings"
)

// Scope is one thing that a token allows.
type Scope string

// Each of these includes those before it. Only the dispatcher's own token has Admin.
const (
	Read   Scope = "read"
	Run    Scope = "run"
	Deploy Scope = "deploy"
	Admin  Scope = "admin"
)

var ladder = []Scope{Read, Run, Deploy, Admin}

// Webhook allows starting one script, and reading the outcome.
func Webhook(script string) Scope { return Scope("webhook:" + script) }

// Upload allows sending a file to one script, and reading the outcome.
func Upload(script string) Scope { return Scope("upload:" + script) }

// Script is the one that the scope is limited to, if any.
func (s Scope) Script() string {
	_, script, _ := strings.Cut(string(s), ":")
	return script
}

// Check refuses a scope that no stored token can have.
func (s Scope) Check() error {
	if script := s.Script(); s == Read || s == Run || s == Deploy || script != "" && (s == Webhook(script) || s == Upload(script)) {
		return nil
	}
	return fmt.Errorf("%q is not a scope\n  fix: use read, run, deploy, webhook:<script> or upload:<script>", s)
}

// Scopes are all that a caller has.
type Scopes []Scope

// Allow reports whether one of the scopes is, or includes, one of those wanted.
func (have Scopes) Allow(wanted ...Scope) bool {
	for _, want := range wanted {
		rung := slices.Index(ladder, want)
		if want.Script() != "" {
			rung = slices.Index(ladder, Run)
		}
		if slices.ContainsFunc(have, func(s Scope) bool { return s == want || rung >= 0 && slices.Index(ladder, s) >= rung }) {
			return true
		}
	}
	return false
}
