package dispatcher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/events"
)

const (
	healthEvery = 2 * time.Second
	// unservedFor allows for a worker that is scaled up from none, and failingFor for a broker's restart.
	unservedFor = 5 * time.Minute
	failingFor  = time.Minute
	// alertsGrace is how long a dispatcher that is stopping goes on sending alerts.
	alertsGrace = 3 * time.Second
)

// watchHealth logs the conditions that no event causes: staleness, unserved tags and failing sources.
func (t *term) watchHealth(ctx context.Context) {
	began, failingSince := time.Now(), map[string]time.Time{}
	for smithytime.SleepWithContext(ctx, healthEvery) == nil {
		blocked, now := map[string]string{}, time.Now()
		unserved, states := t.workers.unserved(t.publisher.knownTags()), t.sources.States()
		removed, err := t.sources.RemovedSlots(ctx)
		if err != nil {
			continue
		}
		unread := map[string]string{}
		for _, slot := range removed {
			unread[slot.Source] = sources.DescribeRemoved(slot)
		}
		var changes []events.Event
		err = t.read(func() {
			for script, tag := range t.planner.QueuedBefore(now.Add(-unservedFor)) {
				if !t.SingleProcess && slices.Contains(unserved, tag) {
					blocked[script] = fmt.Sprintf("no worker serves the tag %q", tag)
				}
			}
			for _, file := range t.planner.Plan.TriggerFiles {
				source, runs := states[file.Source]
				if fault := source.Faults[file.Name]; fault != nil {
					source.Connected, source.Error, source.NeedsResync = false, fault.Message, true
				}
				if !runs || source.Connected || source.RemoteHost != "" {
					delete(failingSince, file.Name)
					continue
				}
				failingSince[file.Name] = cmp.Or(failingSince[file.Name], now)
				// A new leader keeps a script blocked until its source connects, so that a failover sends no false recovery.
				if source.NeedsResync || now.Sub(failingSince[file.Name]) > failingFor || now.Sub(began) <= failingFor+2*healthEvery && t.planner.HasCondition(file.Script, events.Blocked) {
					blocked[file.Script] = fmt.Sprintf("the trigger %s: %s", file.Name, source.Error)
				}
			}
			maps.Copy(blocked, t.planner.Cycles())
			for script, reasons := range t.planner.ResyncReasons() {
				blocked[script] = reasons[0]
			}
			changes = append(t.planner.ConditionChanges(now, t.mode(), blocked), t.planner.SlotConditionChanges(unread)...)
		})
		for i := 0; err == nil && i < len(changes); i++ {
			_, err = t.submit(ctx, changes[i])
		}
	}
}

// sendAlerts returns soon after leading has ended. open lasts as long as the log takes events.
func (t *term) sendAlerts(open, leading context.Context) {
	sending, stop := context.WithCancel(open)
	defer stop()
	defer context.AfterFunc(leading, func() {
		if smithytime.SleepWithContext(sending, alertsGrace) == nil {
			stop()
		}
	})()
	var receivers sync.WaitGroup
	for _, receiver := range t.Alerts {
		receivers.Go(func() { receiver.Run(sending, leading, termLog{t, open}) })
	}
	receivers.Wait()
}
