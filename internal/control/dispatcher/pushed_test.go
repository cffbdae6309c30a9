package dispatcher

import (
	"fmt"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestAPushedMessageIsRecognisedOnceItsIDHasLeftTheLog(t *testing.T) {
	c := newCluster(t)
	c.config.Sources.MessageIDs = c.config.Folders.MessageIDs
	stop := c.dispatcher()
	message := func(n int) (r triggers.Record) {
		r.ID = fmt.Sprint(n)
		r.SentAt(time.Time{}, time.Hour)
		return r
	}
	isLogged := func(r triggers.Record) bool {
		before := testenv.Must(c.client.Overview(t.Context())).Position
		c.submit(events.Event{Delivered: &events.Delivered{
			Source: "f/t", Pushed: r.Digest(), Sent: r.Sent, Step: triggers.Step{Span: triggers.SpanOf(r)}, Items: []events.Delivery{{Script: "gone", Stamp: r.ID}},
		}})
		return testenv.Must(c.client.Overview(t.Context())).Position > before
	}
	earlier := triggers.Step{Span: triggers.SpanOf(message(0))}
	for n := range 9999 {
		earlier.IDs = append(earlier.IDs, message(n).Digest()...)
	}
	c.submit(events.Event{Delivered: &events.Delivered{Source: "f/t", Step: earlier}})
	c.submit(events.Event{Delivered: &events.Delivered{Source: "f/t", After: 1, Step: triggers.Step{Confirms: true}}})
	if !isLogged(message(9999)) || len(testenv.Must(c.config.Folders.MessageIDs.List(t.Context(), ""))) != 1 {
		t.Fatal("the ids have not been stored")
	}
	testenv.Check(t, stop())
	if c.dispatcher(); isLogged(message(0)) || !isLogged(message(10_000)) {
		t.Error("a repeat is taken, or a new message is not")
	}
}
