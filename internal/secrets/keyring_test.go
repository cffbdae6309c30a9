package secrets_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/testenv"
)

func keyring(t *testing.T, file string, letters ...string) *secrets.Keyring {
	for i, letter := range letters {
		letters[i] = base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
	}
	t.Setenv(secrets.KeysVariable, strings.Join(letters, ", "))
	keys := testenv.Must(secrets.Load(file))
	return keys
}

func TestAnOlderKeyStillOpensWhatItSealed(t *testing.T) {
	sealed, err := keyring(t, "", "a").Seal([]byte("hunter2"))
	if err != nil || bytes.Contains(sealed, []byte("hunter2")) {
		t.Fatalf("sealed as %q (%v)", sealed, err)
	}
	if plain, err := keyring(t, "", "b", "a").Open(sealed); string(plain) != "hunter2" {
		t.Errorf("opened as %q (%v)", plain, err)
	}
	if _, err := keyring(t, "", "b").Open(sealed); err == nil {
		t.Error("another key opened it")
	}
}

func TestWithoutKeysAFleetRefusesAndALaptopMakesAPrivateFile(t *testing.T) {
	if _, err := keyring(t, "").Seal(nil); !errors.Is(err, secrets.ErrNoKey) {
		t.Errorf("got %v", err)
	}
	file := filepath.Join(t.TempDir(), "secret.key")
	sealed, err := keyring(t, file).Seal([]byte("x"))
	if info, statErr := os.Stat(file); err != nil || statErr != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the key file is %v (%v, %v)", info, err, statErr)
	}
	if plain, err := keyring(t, file).Open(sealed); string(plain) != "x" {
		t.Errorf("opened as %q (%v)", plain, err)
	}
	t.Setenv(secrets.KeysVariable, "short")
	if _, err := secrets.Load(""); err == nil || strings.Contains(err.Error(), "short") {
		t.Errorf("a bad key gave %v", err)
	}
}

func TestHoldsPassword(t *testing.T) {
	for value, want := range map[string]bool{
		`{"password": "$ecret"}`: true, `{"a": {"awsSecretAccessKey":"x"}}`: true,
		`{"password": "$var:f/a/b"}`: false, `{"password": ""}`: false, `{"host": "password"}`: false,
	} {
		if got := secrets.HoldsPassword([]byte(value)); got != want {
			t.Errorf("%s gave %v", value, got)
		}
	}
}
