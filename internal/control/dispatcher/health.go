package dispatcher

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/events"
)

const (
	observeEvery = 2 * time.Second
	// unservedFor allows for a worker that is scaled up from none, and failingFor for a broker's restart.
	unservedFor = 5 * time.Minute
	failingFor  = time.Minute
	// lastAlerts is how long a dispatcher that is stopping goes on sending alerts.
	lastAlerts = 3 * time.Second
)

// watchHealth logs the conditions that come with time, or from outside the log.
func (t *term) watchHealth(ctx context.Context) {
	began, failingSince := time.Now(), map[string]time.Time{}
	for smithytime.SleepWithContext(ctx, observeEvery) == nil {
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
				if !t.Sole && slices.Contains(unserved, tag) {
					blocked[script] = fmt.Sprintf("no worker serves the tag %q", tag)
				}
			}
			for _, feed := range t.planner.Plan.TriggerFiles {
				source, runs := states[feed.Source]
				if fault := source.Faults[feed.Name]; fault != nil {
					source.Connected, source.Error, source.NeedsResync = false, fault.Message, true
				}
				if !runs || source.Connected || source.RemoteHost != "" {
					delete(failingSince, feed.Name)
					continue
				}
				failingSince[feed.Name] = cmp.Or(failingSince[feed.Name], now)
				// A source that has not connected since the last leader found it failing has not recovered.
				if source.NeedsResync || now.Sub(failingSince[feed.Name]) > failingFor || now.Sub(began) <= failingFor+2*observeEvery && t.planner.Has(feed.Script, events.Blocked) {
					blocked[feed.Script] = fmt.Sprintf("the trigger %s: %s", feed.Name, source.Error)
				}
			}
			for script, reasons := range t.planner.Unsynced() {
				blocked[script] = reasons[0]
			}
			changes = append(t.planner.Observe(now, t.mode(), blocked), t.planner.ObserveSlots(unread)...)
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
		if smithytime.SleepWithContext(sending, lastAlerts) == nil {
			stop()
		}
	})()
	var receivers sync.WaitGroup
	for _, receiver := range t.Alerts {
		receivers.Go(func() { receiver.Run(sending, leading, sourceLog{t, open}) })
	}
	receivers.Wait()
}
