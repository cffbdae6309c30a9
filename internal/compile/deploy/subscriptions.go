package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

// Subscriptions returns a function that reports whether a change to an asset triggers any script.
func (d *Deployment) Subscriptions() func(assets.Asset) bool {
	exact := map[assets.Asset]bool{}
	var patterns []assets.Asset
	for _, script := range d.Scripts {
		for _, trigger := range script.Triggers {
			if exact[trigger] = true; trigger.IsPattern() {
				patterns = append(patterns, trigger)
			}
		}
	}
	return func(asset assets.Asset) bool {
		return exact[asset] || slices.ContainsFunc(patterns, func(p assets.Asset) bool { return p.Matches(asset) })
	}
}
