package sources

import (
	"context"
	"errors"
	"testing"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

// emptyLog takes every event, and keeps none.
type emptyLog struct{ Log }

func (emptyLog) Read(func(*planner.Planner)) (<-chan struct{}, error) { return nil, nil }
func (emptyLog) Submit(context.Context, events.Event) error           { return nil }

func TestASourceThatStoppedAtARecordRunsOnlyOnceItHasGoneOn(t *testing.T) {
	s := &source{set: New(Config{Logger: zap.NewNop()}, emptyLog{}), spec: spec{Triggers: make([]deploy.Trigger, 1)}}
	expect := func(when string, connected bool) {
		t.Helper()
		if s.Report(triggers.Status{}); s.describe().Connected != connected {
			t.Errorf("%s, the state is %+v", when, s.describe())
		}
	}
	s.failed(errors.New("the broker is unreachable"))
	expect("once the broker answers", true)
	s.failed(triggers.RecordError{Err: errors.New("the registry is unreachable")})
	expect("before the record is read again", false)
	testenv.Check(t, s.HandOff(t.Context(), triggers.Step{}))
	expect("after a hand-off", true)
}
