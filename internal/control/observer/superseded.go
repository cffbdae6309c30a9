package observer

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
)

// Supersede takes in which pages full refreshes have landed again.
func (inv *Inventory) Supersede(refreshes []events.Superseded) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.superseded, inv.unsaved = append(inv.superseded, refreshes...), inv.unsaved || len(refreshes) > 0
}

// combineSuperseded leaves one element for each writer and glob. The caller holds mu, and has loaded the segments.
func (inv *Inventory) combineSuperseded() {
	var combined []events.Superseded
	for _, later := range inv.superseded {
		switch i := slices.IndexFunc(combined, func(s events.Superseded) bool { return s.Writer == later.Writer && s.Glob == later.Glob }); {
		case i < 0:
			combined = append(combined, later)
		case later.Unfinished.IsZero():
			combined[i].Before, combined[i].Unfinished = cmp.Or(later.Before, combined[i].Before), time.Time{}
		default:
			// The pages of a refresh that was given up never count.
			combined[i].Unfinished = cmp.Or(combined[i].Unfinished, later.Unfinished)
		}
	}
	inv.superseded = combined
}

// markSuperseded keeps a page from counting if the pattern, in the page's partition, also stands for those that count in its place.
func (inv *Inventory) markSuperseded(pattern assets.Asset, objects []leader.Object) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.combineSuperseded()
	for _, s := range inv.superseded {
		pages := map[string][]*leader.Object{}
		for i, object := range objects {
			version, counts := object.Counted()
			if counts && version.ByScript() && (s.Writer != 0 && inv.entry(object.Asset).Writer == s.Writer || s.Glob.Matches(object.Asset)) {
				partition, _ := pattern.PartitionIn(object.Asset)
				pages[partition] = append(pages[partition], &objects[i])
			}
		}
		for _, own := range pages {
			isCurrent := func(page *leader.Object) bool {
				version, _ := page.Counted()
				return !version.At.Before(s.Before) && (s.Unfinished.IsZero() || version.At.Before(s.Unfinished))
			}
			if !slices.ContainsFunc(own, isCurrent) {
				continue
			}
			for _, page := range own {
				if !isCurrent(page) && inv.entry(page.Asset).Writer == s.Writer {
					page.State, page.Earlier = leader.Superseded, nil
				}
			}
		}
	}
}
