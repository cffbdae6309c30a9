package staleness

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Edits is what an edit of a managed script, or an intervention in its table, has left.
type Edits struct {
	// Conflict is set if the script may not write its table.
	Conflict *deploy.Conflict
	// Streamed says that a trigger or a webhook feeds the script, and Mirror that its table follows a source table.
	Streamed, Mirror bool
	// Discarded is as in the table's provenance.
	Discarded provenance.Span
	// FirstLost is when the first run whose rows an intervention took was queued. It is zero if that run is not kept.
	FirstLost time.Time
	// NoneKept says that a replay, which would mend the table, has no input to load.
	NoneKept bool
	// RepeatedKeys counts the keys that the table has in several rows from before it had keys. Refresh is set if a merge has failed to rank those rows.
	RepeatedKeys int64
	Refresh      diagnostic.Action
}

// editBlocks come before all other causes, since no retry or run helps until they are mended.
func (f Facts) editBlocks() (causes []cause) {
	if c := f.Edits.Conflict; c != nil {
		causes = append(causes, cause{fmt.Sprintf("%s:%d: %s", c.Problem.File, c.Problem.Line, c.Problem.Message), c.Problem.Action})
	}
	switch behind := f.Planner.Behind; {
	case behind == nil:
	case f.Edits.NoneKept:
		causes = append(causes, cause{fmt.Sprintf("%s, whose inputs are no longer kept", behind), diagnostic.AcceptLoss.On(behind.Table.String())})
	case f.isBeyondReplay():
		causes = append(causes, cause{
			fmt.Sprintf("%s, whose first inputs are no longer kept; %s loads the others", behind, f.reload(*behind)), diagnostic.AcceptLoss.On(behind.Table.String()),
		})
	default:
		causes = append(causes, cause{behind.String(), f.reload(*behind)})
	}
	return causes
}

func (f Facts) isBeyondReplay() bool {
	return !f.Edits.Mirror && f.Edits.FirstLost.IsZero()
}

// replayAfter says how a replay brings back the rows that an intervention took. It lacks the script.
func (f Facts) replayAfter(e events.Intervention) (replay api.ReplayRequest) {
	strategy := f.Script.Managed().Strategy.Properties()
	switch {
	case strategy.Idempotent:
	case strategy.KeepsHistory && e.RestoredTo > 0:
		// The batches that have loaded since must come after the lost ones again.
		replay.Force, replay.Since = true, f.Edits.FirstLost
	case strategy.KeepsHistory, e.Emptied:
		// An emptied table still has the receipts of its rows, and a refresh undoes a delete by hand only if it is forced.
		replay.FullRefresh, replay.Force = true, true
	}
	return replay
}

// reload is the command that brings back the rows which an intervention took from the table of a script that needs an event.
func (f Facts) reload(e events.Intervention) diagnostic.Action {
	switch {
	case len(f.Sources) > 0 && f.Sources[0].Alone:
		return f.Sources[0].Resync()
	case f.Edits.Mirror && len(f.Triggers) > 0:
		return diagnostic.Resync.On(f.Triggers[0].Path)
	case !f.Edits.Streamed:
		return f.runFrom().With(f.Script.UploadFlag()...)
	}
	replay, action := f.replayAfter(e), f.Script.ReplayAction()
	if !replay.Since.IsZero() {
		action = diagnostic.Replay.On(f.Script.Path).With("--since", replay.Since.UTC().Format(time.RFC3339Nano))
	}
	if replay.FullRefresh {
		action = action.With("--full-refresh")
	}
	if replay.Force {
		action = action.With("--force")
	}
	return action
}

// IsMendedBy reports whether a replay gives a table that is behind its stream all that it lacks.
func (f Facts) IsMendedBy(replay api.ReplayRequest) bool {
	if f.Planner.Behind == nil || f.Edits.Mirror || f.isBeyondReplay() || replay.Failed {
		return false
	}
	needed := f.replayAfter(*f.Planner.Behind)
	// A full refresh is known to have mended it only when it ends.
	return !replay.Since.After(f.Edits.FirstLost) && !needed.FullRefresh && (replay.Force || !needed.Force)
}

// discardedCauses names the partitions that a full refresh took from the table, and that have not been made again.
func (f Facts) discardedCauses() []cause {
	p := f.Script.Annotations.Partitioned
	if p == nil || p.IsDynamic() || f.Script.NeedsEvent || f.Edits.Discarded.To.IsZero() {
		return nil
	}
	// A table that had neither partitions nor dates is taken to have covered the time from start=.
	from := cmp.Or(f.Edits.Discarded.From, p.Begins())
	if from.IsZero() {
		return nil
	}
	var keys []string
	for _, period := range p.Between(from, f.Edits.Discarded.To, 10*planner.MaxPartitions) {
		if f.Partition(period.Key) == Missing {
			keys = append(keys, period.Key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	backfill := diagnostic.Backfill.On(f.Script.Path).With("--start", keys[0], "--end", keys[min(len(keys), planner.MaxPartitions/2)-1])
	return []cause{{fmt.Sprintf("a full refresh changed its partitions, and %s must be made again", describeKeys(keys)), backfill}}
}

// repeatedKeyCauses says that a table which has gained keys is not yet what a merge gives. Any write with keys merges the rows that can be ranked.
func (f Facts) repeatedKeyCauses() []cause {
	reason, merge := fmt.Sprintf("keys that are in several rows, from before it had key=: %d", f.Edits.RepeatedKeys), f.runFrom().With("--to", f.Script.Path)
	switch {
	case f.Edits.RepeatedKeys == 0:
		return nil
	case f.Edits.Refresh.Kind != "":
		return []cause{{reason + "; nothing says which row is the latest, so add order_by=, fill in the keys that are NULL, or rebuild the table", f.Edits.Refresh}}
	case f.Edits.NoneKept:
		return []cause{{reason: reason + "; its next input merges them"}}
	case f.Edits.Streamed:
		return []cause{{reason, f.Script.ReplayAction()}}
	case f.Script.NeedsEvent:
		return []cause{{reason, merge.With(f.Script.UploadFlag()...)}}
	}
	return []cause{{reason, merge.With("--force")}}
}
