package instance

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
)

// shortestMasked keeps a password such as "app" from blotting out ordinary words.
// It is still masked within a connection string.
const shortestMasked = 6

var passwordInSource = regexp.MustCompile(`(://[^\s:/@]*:)[^\s@]+(@)|([?&\s](?:ssl)?password=)[^\s&"']+`)

func (duck *Instance) addPassword(password string) {
	if len(password) >= shortestMasked && !slices.Contains(duck.passwords, password) {
		duck.passwords = append(duck.passwords, password)
	}
}

// MaskPasswords hides in a message every password that the engine has been given.
func (duck *Instance) MaskPasswords(message string) string {
	message = passwordInSource.ReplaceAllString(message, "${1}${3}"+engine.Mask+"${2}")
	for _, password := range duck.passwords {
		message = strings.ReplaceAll(message, password, engine.Mask)
	}
	return message
}
