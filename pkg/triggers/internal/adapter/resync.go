package adapter

import (
	"fmt"

	"github.com/millrace/millrace/pkg/triggers"
)

// NeedsResync stops a trigger whose position may not hold in the log that the broker now has. position names the broker's own.
func NeedsResync(trigger, cause, position string) *triggers.Fault {
	return &triggers.Fault{
		Message: cause, NeedsResync: true,
		Fix: fmt.Sprintf("run `millrace triggers resync %s` to go on from %s, or `millrace triggers resync %[1]s --from-start` to read from the start", trigger, position),
	}
}
