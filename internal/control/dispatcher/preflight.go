package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// preflightTries allows for an owner that replaces its checkpoints while they are being read.
const preflightTries = 5

// preflight checks, before a term writes anything, that the log, the storage and the lakes belong together.
type preflight struct {
	*term
	takesOver bool
	// lakes leaves out those that cannot be reached, which are compared once they can.
	lakes  []ownership.Lake
	logged map[string]loggedLake
	// wasReset says that the lakes were emptied together with the log, so that the state starts from nothing.
	wasReset bool
	warning  string
}

// runPreflight reads the stores. Unless the term is read-only, it refuses those that this log may not write.
func (d *Dispatcher) runPreflight(ctx context.Context, first bool) (*preflight, error) {
	t, err := d.recover(ctx)
	for try := 1; errors.Is(err, storage.ErrNotFound) && try < preflightTries; try++ {
		t, err = d.recover(ctx)
	}
	if err != nil {
		return nil, err
	}
	s := &preflight{term: t, logged: map[string]loggedLake{}, takesOver: d.TakeOver && first || !d.SingleProcess && d.AcceptEmptyLog && t.origin == emptyLog}
	if err := s.checkLog(ctx); err != nil {
		return nil, err
	}
	for _, name := range d.Lakes.Names() {
		found, known, err := t.inspect(ctx, name)
		switch {
		case err == nil:
			s.lakes, s.logged[name] = append(s.lakes, found), known
		case ownership.IsRefusal(err) && !d.ReadOnly:
			return nil, err
		case ownership.IsRefusal(err):
			t.comparisons.setFault(name, err.Error())
		default:
			d.Logger.Info("a lake cannot be compared with the log yet", zap.Error(err))
		}
	}
	if err = s.checkLakes(); t.origin == emptyLog {
		// Consent to an empty log also takes the lakes over, so that is asked for first.
		err = cmp.Or(s.checkEmptyLog(ctx), err)
	}
	return s, err
}

func (s *preflight) checkLog(ctx context.Context) error {
	switch ownedByFleet, err := s.belongsToFleet(ctx); {
	case err != nil:
		return err
	case s.takesOver || s.ReadOnly:
	case s.SingleProcess && ownedByFleet:
		return diagnostic.NotOwner.New("the default storage belongs to a fleet, so this checkout can only read it").
			WithFixf("send the command to the fleet with --server, or use a storage and a catalog of your own; if the fleet is gone for good, run %s", diagnostic.TakeOver.Action())
	case !s.SingleProcess && s.origin == otherLog && s.owner != nil && s.log.Follows(s.owner.Log):
		// An earlier term was cut short between renaming the log and recording that.
	case !s.SingleProcess && s.origin == otherLog:
		return diagnostic.NotOwner.New("the default storage has been taken over by another event log, so this one is out of date").
			WithFix("point --nats at the server that holds that log; or to carry on from its last checkpoint, stop it and start one dispatcher with --take-over")
	}
	if s.origin == truncatedLog && s.CheckoutLease == nil {
		s.warning = "the event log has lost its last records: carrying on from the last checkpoint; set sync_interval to always on the NATS servers"
	}
	return nil
}

func (s *preflight) belongsToFleet(ctx context.Context) (bool, error) {
	if s.owner != nil || !s.SingleProcess {
		return s.owner != nil && s.owner.Fleet, nil
	}
	// A storage of the first format has no record of its owner, but each run names its worker.
	latest, err := s.History.List(ctx, history.Filter{Status: jobs.StatusSucceeded, Limit: 1})
	return len(latest) > 0 && latest[0].Worker != leader.LocalWorker && s.planner.Position > 0, err
}

// checkLakes keeps only the lakes that this log may write. For the others it returns the first error, or in a read-only term records each.
func (s *preflight) checkLakes() (first error) {
	s.lakes = slices.DeleteFunc(s.lakes, func(found ownership.Lake) bool {
		err := s.checkLake(found)
		if err != nil && s.ReadOnly {
			s.comparisons.setFault(found.Name, err.Error())
		} else if first == nil {
			first = err
		}
		return err != nil
	})
	return first
}

func (s *preflight) checkLake(found ownership.Lake) error {
	var recorded ownership.Binding
	if s.owner != nil {
		recorded = s.owner.Lakes[found.Name]
	}
	// A fleet's settings are changed on purpose, as after a failover, and its log cannot have been copied along with them.
	moved := !s.SingleProcess && s.origin == ownLog && found.StillBound(recorded)
	if s.takesOver {
		return nil
	} else if err := found.CheckWritable(); err != nil && !moved {
		return err
	}
	if err := found.CheckWrites(s.planner.Plan.Writes()); err != nil {
		return err
	}
	known, written := s.logged[found.Name].Lake, s.planner.LastWritten(found.Name)
	likely, surely := found.Replaces(recorded)
	// Only the checkout that ran last can tell its own SQLite file from another machine's at the same path.
	isOurs := s.origin == ownLog || s.CheckoutLease == nil || found.IsOnServer()
	switch {
	case written == 0:
	case !known.Compared && found.Chain.Newest.ID < written && (s.origin != emptyLog || s.CheckoutLease != nil),
		!known.Compared && s.origin == truncatedLog && !isOurs,
		known.Catalog != "" && known.Catalog != found.ID && !surely && (!likely || s.origin != ownLog):
		return diagnostic.NotOwner.Errorf("the cursors and inboxes in the default storage belong with another catalog of the lake %s than %s", found.Name, found.Catalog).
			WithFixf("give these settings a default storage of their own; if this catalog is to replace the other, "+ownership.TakeOver, diagnostic.TakeOver.Action())
	case !isOurs && !found.Chain.HasAll(known.Snapshots()):
		return diagnostic.NotOwner.Errorf("the lake %s can only be read here: another copy of this workspace has written it since its catalog %s was copied or backed up", found.Name, found.Catalog).
			WithFixf("write from the other copy; if there is none, as after a restore, or this one is to replace it, "+ownership.TakeOver, diagnostic.TakeOver.Action())
	}
	return s.logged[found.Name].cursorFault
}

func (s *preflight) hasCursorFault() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.logged)), func(known loggedLake) bool { return known.cursorFault != nil })
}

// checkEmptyLog decides how to start on an empty log: from the last checkpoint, with consent, or from nothing if the lakes were emptied too.
func (s *preflight) checkEmptyLog(ctx context.Context) error {
	if s.ReadOnly && s.owner != nil {
		return nil
	}
	used, err := s.Lakes.HasTables(ctx)
	if err != nil {
		return err
	}
	used = used || s.planner.HasStateBeyondLakes()
	replaced := slices.ContainsFunc(s.lakes, func(found ownership.Lake) bool {
		known := s.logged[found.Name]
		return known.Last() > 0 && known.Catalog != found.ID
	})
	switch {
	case !used && (s.owner == nil || replaced && !s.takesOver):
		s.planner, s.journal, s.wasReset = planner.New(s.log.ID()), segment{}, true
		clear(s.logged)
	case !s.AcceptEmptyLog && !s.takesOver && (used || s.planner.HasInputs()):
		return fatalError{ErrEmptyLog}
	case !used || s.CheckoutLease != nil && s.owner != nil:
	case s.planner.Position == 0:
		s.warning = "the event log is empty beside a used lake, and there is no checkpoint: scripts start without their cursors"
	default:
		s.warning = "the event log is empty beside a used lake or storage: carrying on from the last checkpoint"
	}
	return nil
}

// shouldCheckFiles reports whether the storage may lack files of the catalog, because it is older or belongs to another.
func (s *preflight) shouldCheckFiles(found ownership.Lake) bool {
	known := s.logged[found.Name]
	ahead := found.Chain.Newest.ID > known.Last()
	switch {
	case !s.SingleProcess:
		// After a failover the catalog is ahead by the runs under way, and listing the lake would delay them.
		return s.takesOver || ahead && s.origin != ownLog
	case s.ReadOnly:
		return ahead && known.Compared && s.owner != nil && !s.owner.Fleet
	}
	return s.takesOver || ahead && (known.Compared || s.origin != ownLog)
}
