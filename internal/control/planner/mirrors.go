package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// A mirror needs every change, so none of its batches can be skipped. But only a row's last values count, so a batch that
// failed on a bad row loads once it is read together with the one that corrects the row. This file has a blocked mirror try that.

const (
	// The pause before another try doubles from the first to the longest.
	firstMirrorPause, longestMirrorPause = time.Second, 30 * time.Second
	// A try reads all that waits, so its pause is also some times as long as it took, up to a limit.
	mirrorPauseFactor, longestCostPause = 4, 10 * time.Minute
	// batchesPerTry is how many more batches a source may hand off to a full inbox after each try.
	batchesPerTry = 20
)

// mirrorRetry is kept on the first inbox item of a mirror, once a run has failed on it.
type mirrorRetry struct {
	// Tried counts the inbox items that the latest try had. It is 0 if that was the first item alone.
	Tried int `json:"tried,omitempty"`
	// Failures counts the runs that have failed. NotBefore is the earliest time of the next, or zero if none starts by itself.
	Failures  int       `json:"failures,omitempty"`
	NotBefore time.Time `json:"not_before,omitzero"`
	// TableLeft is set if the trigger has given up a table since the latest try began, which is as good a reason for another as a new batch.
	TableLeft bool `json:"table_left,omitempty"`
	// Failed is the last run that failed, while a try that nobody asked for is under way.
	Failed *jobs.Run `json:"failed,omitempty"`
}

// isMirrored reports whether a script's first inbox item is a batch of the source that it mirrors. A full refresh is none, since skipping it leaves no gap.
func (v *vertex) isMirrored(n *node) bool {
	if v == nil || !v.MirrorsSource || n == nil || len(n.Inbox) == 0 {
		return false
	}
	first := n.Inbox[0].batch()
	return first != nil && !triggers.HoldsRecords(first.Shape) && !n.Inbox[0].FullRefresh
}

// triesAllBatches reports whether a run of the script takes all that waits, since a run has failed on the first batch.
func (v *vertex) triesAllBatches(n *node) bool { return v.isMirrored(n) && n.Inbox[0].HasFailed }

// groupAllBatches gives a new run the waiting batches of its trigger, whatever their number, size and columns.
func (p *Planner) groupAllBatches(n *node, r *run) {
	head := n.Inbox[0]
	for _, w := range n.Inbox[1:] {
		if w.TriggerFile() != head.TriggerFile() || w.batch().Whole || w.Continues != nil || w.Force != head.Force || w.FullRefresh {
			break
		}
		r.With = append(r.With, *w.Version)
		p.addRequests(&r.Requests, w.Requests...)
	}
	head.Retry.Tried, r.Unasked = len(n.Inbox), head.Retry.Failed != nil
}

// noteMirrorFailure says on a run that is about to block a mirror what releases that, and sets the time of the next try.
func (p *Planner) noteMirrorFailure(v *vertex, n *node, r *run) {
	retry := &n.Inbox[0].Retry
	r.NoSkip, r.Note, retry.Failed, retry.NotBefore = true, fmt.Sprintf("blocks the inbox of %s until it is retried", r.Script), nil, time.Time{}
	// No change in the source mends these.
	if r.Status != jobs.StatusFailed || v.Broken || hasTableConflict(&r.Run) {
		return
	}
	began := slices.MaxFunc([]time.Time{r.StartedAt, r.waitingSince()}, time.Time.Compare)
	pause := max(min(firstMirrorPause<<min(retry.Failures, 10), longestMirrorPause), min(mirrorPauseFactor*p.now.Sub(began), longestCostPause))
	retry.Failures, retry.NotBefore = retry.Failures+1, p.now.Add(pause)

	failure, resync := *r.Failure, diagnostic.Resync.On(r.TriggerFile())
	if failure.Action.Kind == diagnostic.Resync {
		failure.Fix = strings.ReplaceAll(failure.Fix, "<trigger>", r.TriggerFile())
		failure.Action.Target = r.TriggerFile()
	} else {
		way := fmt.Sprintf("correcting the row in the source releases the table by itself, and %s copies the source again", resync)
		if !v.Merges {
			way = fmt.Sprintf("correcting the row in the source releases the table by itself; history keeps every version, so a value that it cannot hold also needs %s", resync)
		}
		failure.Fix = strings.TrimPrefix(failure.Fix+"; "+way, "; ")
	}
	r.Failure, r.Note = &failure, fmt.Sprintf("blocks the inbox of %s, and is tried again with the source's later changes", r.Script)
}

// nextMirrorTry is zero unless the script is a blocked mirror with something that no try has had.
func (p *Planner) nextMirrorTry(v *vertex, mode status.Mode) time.Time {
	n := p.Nodes[v.Path]
	switch {
	case !mode.Start || !mode.AllowsSchedules(v.Path) || !v.isMirrored(n) || n.BlockedBy == nil:
	case n.Inbox[0].Retry.TableLeft && n.BlockedBy.Status == jobs.StatusFailed:
		return longAgo
	case len(n.Inbox) > max(n.Inbox[0].Retry.Tried, 1):
		return n.Inbox[0].Retry.NotBefore
	}
	return time.Time{}
}

// noteTablesLeft has a mirror that has failed try again once its trigger has fewer tables, since one of those may have been the cause.
func (p *Planner) noteTablesLeft(step triggers.Step) {
	for name, tables := range step.Tables {
		if file := p.graph.triggerFiles[name]; file != nil && slices.Contains(slices.Collect(maps.Values(tables)), nil) {
			if n := p.Nodes[file.Script]; p.graph.vertices[file.Script].isMirrored(n) {
				n.Inbox[0].Retry.TableLeft = true
			}
		}
	}
}

const triedWithLaterNote = "its batches were tried again with later ones"

func (p *Planner) mirrorRetried(e *events.MirrorRetried) error {
	n := p.Nodes[e.Script]
	if !p.graph.vertices[e.Script].isMirrored(n) || n.BlockedBy == nil {
		return fmt.Errorf("%s is not a blocked mirror", e.Script)
	}
	failed := n.BlockedBy
	n.Inbox[0].Retry.Failed, n.Suspended = &jobs.Run{ID: failed.ID, Failure: failed.Failure, FinishedAt: failed.FinishedAt, NoSkip: true}, false
	p.unblock(n, triedWithLaterNote)
	p.markDirty(e.Script)
	return nil
}

// retryMirror has a request wait for another try of all of a mirror's batches, if a failed run's are among them. That is a
// new run, since a receipt of the old one would make the later batches look loaded.
func (p *Planner) retryMirror(e *events.Retried, v *vertex, n *node) bool {
	if !v.isMirrored(n) || e.Run.Version == nil || !slices.ContainsFunc(n.Inbox, func(w *work) bool { return w.Version.Stamp == e.Run.Version.Stamp }) {
		return false
	}
	if p.openRequest(e.Request); e.Adopt {
		p.adopt(e.Request)
	}
	p.awaitInbox(&events.Requested{ID: e.Request}, n)
	p.markDirty(v.Path)
	return true
}

// blocker is the run that blocks the inbox. A mirror counts as blocked during its own tries too, so that its state does not flap.
func (n *node) blocker() *jobs.Run {
	if n.BlockedBy == nil && len(n.Inbox) > 0 && n.Inbox[0].HasFailed {
		return n.Inbox[0].Retry.Failed
	}
	return n.BlockedBy
}

// awaitsCorrection reports whether a blocked mirror takes more although its inbox is full, since the correction may be yet to be read.
func (n *node) awaitsCorrection(file *events.TriggerFile) bool {
	if n.blocker() == nil || n.Inbox[0].Retry.NotBefore.IsZero() {
		return false
	}
	untried, bytes := n.Inbox[min(max(n.Inbox[0].Retry.Tried, 1), len(n.Inbox)):], int64(0)
	if len(untried) >= batchesPerTry {
		return false
	}
	for _, w := range untried {
		if b := w.batch(); b != nil {
			bytes += b.Bytes
		}
	}
	return bytes < file.InboxBytes
}

// describeBlockedMirror gives the reason with the failure's own fix, and the failure's own command or else a retry.
func describeBlockedMirror(n *node) (reason string, fix diagnostic.Action) {
	failed := n.blocker()
	reason, fix = n.describeBlock(), diagnostic.Retry.On(fmt.Sprintf("%.8s", failed.ID))
	if failed.Failure == nil || failed.Failure.Fix == "" {
		return reason + "; retry that run", fix
	}
	message, _, _ := strings.Cut(failed.Failure.Message, "\n")
	reason += ": " + message + "; " + failed.Failure.Fix
	// A command that lacks its target cannot be run.
	if own := failed.Failure.Action; own.Target != "" {
		return reason, own
	}
	return reason + "; if it stays blocked once the cause is corrected, retry that run", fix
}

func refuseMirrorSkip(failed *jobs.Run) error {
	return diagnostic.Refused.Errorf("%s mirrors its source, and without the changes of run %.8s it would differ from that for good", failed.Script, failed.ID).
		WithFixf("correct the row in the source, or the script, and the changes load by themselves; or copy the source again with %s", diagnostic.Resync.On(failed.TriggerFile()))
}

// dropUpToCopy drops a mirror's failed batch, and those between it and the copy that takes its place, which would apply over a gap.
func (p *Planner) dropUpToCopy(n *node) {
	trigger := n.Inbox[0].TriggerFile()
	between := slices.IndexFunc(n.Inbox[1:], func(w *work) bool { return w.TriggerFile() != trigger || w.FullRefresh || w.batch().Whole })
	for range 1 + max(between, 0) {
		p.dropItem(n)
	}
}

// resyncIfReturning has a mirror's removed trigger copy its source again if it comes back, since batches that it had read are being given up.
func (p *Planner) resyncIfReturning(dropped []*work) {
	done := set{}
	for _, w := range dropped {
		if file, removed := p.Names.RemovedTriggers[w.TriggerFile()]; removed && !done[file.Name] {
			progress := p.Sources[file.Source]
			p.Sources[file.Source], done[file.Name] = progress.Resynced(file.Name, false), true
			if p.SourceStates[file.Source].Released == progress.Sequence {
				p.slotReleased(&events.SlotReleased{Source: file.Source, Sequence: p.Sources[file.Source].Sequence})
			}
		}
	}
}
