package adapter

import "github.com/millrace/millrace/pkg/diagnostic"

// NeedsResync stops a trigger whose position may not hold in the log that the broker now has. position names the broker's own.
func NeedsResync(trigger, cause, position string) *diagnostic.Diagnostic {
	return diagnostic.NeedsResync.New(cause).
		WithFixf("run %s to go on from %s, or %s to read from the start", diagnostic.Resync.On(trigger), position, diagnostic.ResyncFromStart.On(trigger))
}
