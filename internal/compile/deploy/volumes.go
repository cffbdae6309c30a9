package deploy

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/assets"
)

// volumeOf returns what a mount stands for. A name that comes from an argument becomes a pattern.
func (c *compiler) volumeOf(mount assets.Mount) assets.Asset {
	return assets.Asset{Kind: assets.Volume, Path: ExpandVolumeName(mount.Name, c.settings.Workspace, func(string) string { return "*" })}
}

func (c *compiler) checkMounts(u *unit) {
	for i, mount := range u.Annotations.Volumes {
		folder := path.Clean(mount.Path)
		if path.IsAbs(folder) || folder == "." {
			c.fail(u, mount.Line, fmt.Sprintf("a volume is mounted inside the run's folder, and %s is not inside it", mount.Path),
				"write a relative path, such as data")
		}
		for _, earlier := range u.Annotations.Volumes[:i] {
			if other := path.Clean(earlier.Path); strings.HasPrefix(folder+"/", other+"/") || strings.HasPrefix(other+"/", folder+"/") {
				c.fail(u, mount.Line, fmt.Sprintf("the mount path %s overlaps %s on line %d", mount.Path, earlier.Path, earlier.Line), "give each volume a folder of its own")
			}
		}
	}
}

// linkVolumes makes each script that may write a volume a producer of the paths in it that others follow.
func (c *compiler) linkVolumes() {
	for _, follower := range c.units {
		for _, trigger := range follower.Triggers {
			whole := storeOf(trigger)
			if trigger.Kind != assets.Volume || whole == trigger {
				continue
			}
			for _, u := range c.units {
				if u != follower && slices.ContainsFunc(u.Writes, whole.Overlaps) {
					u.Writes = AssetSet(append(u.Writes, trigger))
				}
			}
		}
	}
}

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
