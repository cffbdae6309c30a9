// Package secrets encrypts ("seals") values before they are stored, and masks them in logs and results.
package secrets

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// KeysVariable holds the keys, newest first, separated by commas.
const KeysVariable = "MILLRACE_SECRET_KEYS"

const keyBytes = 32

// sealedHeader marks a sealed value, and carries the format's version.
var sealedHeader = []byte("millrace-sealed-1\n")

// ErrNoKey says that a secret was met where no key is set.
var ErrNoKey = diagnostic.NoSecretKey.New("a secret or a password needs a key to seal it").WithFix("give every dispatcher and worker the same " +
	KeysVariable + ", such as the output of `openssl rand -base64 32`")

// ErrOtherKey says that a value was sealed with a key that is not here.
var ErrOtherKey = diagnostic.WrongSecretKey.New("none of the keys opens a sealed value").WithFix("add the key that sealed it to " + KeysVariable)

// Keyring seals with its newest key, and opens with any.
type Keyring struct {
	// file, if set, holds the keys, and is made when the first value is sealed.
	file string
	mu   sync.Mutex
	keys []cipher.AEAD
}

// Load reads the keys from the environment. Without any it falls back on keyFile, unless that is empty.
func Load(keyFile string) (*Keyring, error) {
	list := os.Getenv(KeysVariable)
	if list != "" || keyFile == "" {
		keys, err := parse(list, KeysVariable)
		return &Keyring{keys: keys}, err
	}
	stored, err := os.ReadFile(keyFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	keys, err := parse(string(stored), keyFile)
	return &Keyring{file: keyFile, keys: keys}, err
}

func parse(list, source string) (keys []cipher.AEAD, err error) {
	for i, text := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
		if err != nil || len(key) != keyBytes {
			return nil, diagnostic.InvalidSettings.Errorf("%s: key %d is not %d bytes in base64", source, i+1, keyBytes).WithFix("make one with `openssl rand -base64 32`")
		}
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, err
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, aead)
	}
	return keys, nil
}

// Seal encrypts a value.
func (k *Keyring) Seal(plain []byte) ([]byte, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.keys) == 0 {
		if err := k.makeKeyFile(); err != nil {
			return nil, err
		}
	}
	return k.keys[0].Seal(bytes.Clone(sealedHeader), nil, plain, sealedHeader), nil
}

func (k *Keyring) makeKeyFile() error {
	if k.file == "" {
		return ErrNoKey
	}
	key := make([]byte, keyBytes)
	_, _ = rand.Read(key)
	text := base64.StdEncoding.EncodeToString(key)
	if err := os.MkdirAll(filepath.Dir(k.file), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(k.file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text + "\n")
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	k.keys, err = parse(text, k.file)
	return err
}

// Reseal gives a value sealed with the newest key. It is nil for one that is so already, or is not sealed.
func (k *Keyring) Reseal(stored []byte) ([]byte, error) {
	k.mu.Lock()
	newest := &Keyring{keys: k.keys[:min(1, len(k.keys))]}
	k.mu.Unlock()
	if _, err := newest.Open(stored); err == nil {
		return nil, nil
	}
	plain, err := k.Open(stored)
	if err != nil {
		return nil, err
	}
	return k.Seal(plain)
}

// Open decrypts a sealed value, and returns any other as it is.
func (k *Keyring) Open(stored []byte) ([]byte, error) {
	sealed, isSealed := bytes.CutPrefix(stored, sealedHeader)
	if !isSealed {
		return stored, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range k.keys {
		if plain, err := key.Open(nil, nil, sealed, sealedHeader); err == nil {
			return plain, nil
		}
	}
	return nil, ErrOtherKey
}
