package api

import "github.com/millrace/millrace/internal/access"

// Tokens lists the stored API tokens.
type Tokens struct {
	Tokens []access.Token `json:"tokens"`
}

// NewToken is the only answer that holds a token's text.
type NewToken struct {
	access.Token
	Text string `json:"token"`
}
