// Package access keeps the API tokens.
package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	format = 1
	// prefix lets a secret scanner recognise a token.
	prefix = "mlr_"
	// cacheTTL is how long another dispatcher may go on taking a token that was revoked.
	cacheTTL = 2 * time.Second
)

var (
	tokenText = regexp.MustCompile(`^` + prefix + `[A-Z2-7]{52}$`)
	tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
)

// ErrUnknown refuses a token.
var ErrUnknown = errors.New("the token is missing, wrong, expired or revoked")

type stored struct {
	Format int `json:"format"`
	api.Token
}

// Tokens keeps each token under the hash of its text. The text is random, so the hash needs no salt.
type Tokens struct {
	Folder storage.Folder

	recent sync.Map
}

type cachedToken struct {
	token api.Token
	at    time.Time
}

func hashOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// Create returns the new token's text.
func (t *Tokens) Create(ctx context.Context, token api.Token) (string, error) {
	if !tokenName.MatchString(token.Name) {
		return "", diagnostic.InvalidArgument.Errorf("%q is not a name for a token", token.Name).WithFix("use up to 64 letters, digits, dots, dashes and underscores")
	}
	if len(token.Scopes) == 0 {
		return "", diagnostic.InvalidArgument.New("the token has no scope").WithFix("pass --scope read, for example")
	}
	for _, scope := range token.Scopes {
		if err := scope.Check(); err != nil {
			return "", err
		}
	}
	all, err := t.All(ctx)
	if err != nil {
		return "", err
	}
	for _, other := range all {
		if other.Name == token.Name {
			return "", diagnostic.InvalidArgument.Errorf("a token is named %s already", token.Name).WithFix("choose another name, or revoke that one first")
		}
	}
	text := prefix + rand.Text() + rand.Text()
	return text, t.Folder.WriteJSON(ctx, hashOf(text), stored{Format: format, Token: token})
}

func (t *Tokens) read(ctx context.Context, hash string) (api.Token, error) {
	var found stored
	data, err := t.Folder.Get(ctx, hash)
	if err == nil {
		err = jobs.Decode(data, format, &found)
	}
	if err != nil {
		return api.Token{}, fmt.Errorf("read a token: %w", err)
	}
	return found.Token, nil
}

// All returns the tokens by their hashes.
func (t *Tokens) All(ctx context.Context) (map[string]api.Token, error) {
	objects, err := t.Folder.List(ctx, "")
	if err != nil {
		return nil, err
	}
	all := map[string]api.Token{}
	for _, object := range objects {
		if token, err := t.read(ctx, object.Key); err == nil {
			all[object.Key] = token
		} else if !errors.Is(err, storage.ErrNotFound) {
			return nil, err
		}
	}
	return all, nil
}

// Revoke removes the token of that name.
func (t *Tokens) Revoke(ctx context.Context, name string) error {
	all, err := t.All(ctx)
	if err != nil {
		return err
	}
	err = diagnostic.NotFound.Errorf("there is no such token: %s", name).WithFix("`millrace tokens list` names them")
	for hash, token := range all {
		if token.Name != name {
			continue
		}
		if err = t.Folder.Delete(ctx, hash); err != nil {
			return err
		}
		t.recent.Delete(hash)
	}
	return err
}

// Find returns the token with that text, if it is still good.
func (t *Tokens) Find(ctx context.Context, text string) (api.Token, error) {
	if text = strings.TrimSpace(text); !tokenText.MatchString(text) {
		return api.Token{}, ErrUnknown
	}
	hash := hashOf(text)
	value, _ := t.recent.Load(hash)
	seen, _ := value.(cachedToken)
	if time.Since(seen.at) > cacheTTL {
		var err error
		seen.at = time.Now()
		seen.token, err = t.read(ctx, hash)
		if errors.Is(err, storage.ErrNotFound) {
			t.recent.Delete(hash)
			return api.Token{}, ErrUnknown
		} else if err != nil {
			return api.Token{}, fmt.Errorf("look the token up: %w", err)
		}
		t.recent.Store(hash, seen)
	}
	if expiry := seen.token.ExpiresAt; !expiry.IsZero() && time.Now().After(expiry) {
		return api.Token{}, ErrUnknown
	}
	return seen.token, nil
}
