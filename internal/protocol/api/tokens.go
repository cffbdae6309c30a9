package api

import "time"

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
