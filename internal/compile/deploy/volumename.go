package deploy

import (
	"regexp"
	"strings"
)

var (
	volumePlaceholder = regexp.MustCompile(`\$workspace|\$args\[[^\]]+\]`)
	volumeName        = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,253}[A-Za-z0-9]$`)
)

// ExpandVolumeName fills in the $workspace and $args[name] of a volume's name.
func ExpandVolumeName(name, workspace string, argument func(name string) string) string {
	return volumePlaceholder.ReplaceAllStringFunc(name, func(found string) string {
		if inner, ok := strings.CutPrefix(found, "$args["); ok {
			return argument(strings.TrimSuffix(inner, "]"))
		}
		return workspace
	})
}

// IsVolumeName reports whether an expanded name is valid.
func IsVolumeName(name string) bool { return volumeName.MatchString(name) }
