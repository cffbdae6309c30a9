package observer

import (
	"context"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/engine"
)

// endlessEngines answer no request.
type endlessEngines struct{}

func (endlessEngines) Run(ctx context.Context, _ engine.Request) (engine.Result, error) {
	<-ctx.Done()
	return engine.Result{}, ctx.Err()
}

func TestAScanPastItsLimitMayTouchAnyPartition(t *testing.T) {
	touched, err := runScan(t.Context(), endlessEngines{}, engine.Request{}, 0)
	if err != nil || !strings.Contains(touched.Unknown, "could not be read within") {
		t.Errorf("got %+v and %v", touched, err)
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	if touched, err = runScan(stopped, endlessEngines{}, engine.Request{}, scanLimit); err == nil {
		t.Errorf("a scan that was stopped gives %+v", touched)
	}
}
