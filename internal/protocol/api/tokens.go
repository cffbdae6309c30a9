package api

import (
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Tokens lists the stored API tokens.
type Tokens struct {
	Tokens []Token `json:"tokens"`
}

// NewToken is the only answer that holds a token's text.
type NewToken struct {
	Token
	Text string `json:"token"`
}

// Token is what is known of a token. Its text is not kept.
type Token struct {
	Name      string    `json:"name"`
	Scopes    Scopes    `json:"scopes"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Scope is one thing that a token allows.
type Scope string

// Each of these includes those before it. Only the dispatcher's own token has ScopeAdmin.
const (
	ScopeRead   Scope = "read"
	ScopeRun    Scope = "run"
	ScopeDeploy Scope = "deploy"
	ScopeAdmin  Scope = "admin"
)

var scopeOrder = []Scope{ScopeRead, ScopeRun, ScopeDeploy, ScopeAdmin}

// ScopeWebhook allows starting one script, and reading the outcome.
func ScopeWebhook(script string) Scope { return Scope("webhook:" + script) }

// ScopeUpload allows sending a file to one script, and reading the outcome.
func ScopeUpload(script string) Scope { return Scope("upload:" + script) }

// Script is the one that the scope is limited to, if any.
func (s Scope) Script() string {
	_, script, _ := strings.Cut(string(s), ":")
	return script
}

// Check refuses a scope that no stored token can have.
func (s Scope) Check() error {
	if script := s.Script(); s == ScopeRead || s == ScopeRun || s == ScopeDeploy || script != "" && (s == ScopeWebhook(script) || s == ScopeUpload(script)) {
		return nil
	}
	return diagnostic.InvalidArgument.Errorf("%q is not a scope", s).WithFix("use read, run, deploy, webhook:<script> or upload:<script>")
}

// Scopes are all that a caller has.
type Scopes []Scope

// Allow reports whether one of the scopes is, or includes, one of those wanted.
func (have Scopes) Allow(wanted ...Scope) bool {
	for _, want := range wanted {
		rank := slices.Index(scopeOrder, want)
		if want.Script() != "" {
			rank = slices.Index(scopeOrder, ScopeRun)
		}
		if slices.ContainsFunc(have, func(s Scope) bool { return s == want || rank >= 0 && slices.Index(scopeOrder, s) >= rank }) {
			return true
		}
	}
	return false
}
