package volume

import (
	"regexp"
	"strings"
)

var (
	placeholder = regexp.MustCompile(`\$workspace|\$args\[[^\]]+\]`)
	validName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,253}[A-Za-z0-9]$`)
)

// Expand fills in the $workspace and $args[name] of a volume's name.
func Expand(name, workspace string, argument func(name string) string) string {
	return placeholder.ReplaceAllStringFunc(name, func(found string) string {
		if inner, ok := strings.CutPrefix(found, "$args["); ok {
			return argument(strings.TrimSuffix(inner, "]"))
		}
		return workspace
	})
}

// IsName reports whether an expanded name is valid.
func IsName(name string) bool { return validName.MatchString(name) }
