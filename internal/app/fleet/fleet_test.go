package fleet

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"
	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/internal/config/yamltext"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/testenv"
)

// The client's own limit is 60 tries. These are hurried, and as many as five minutes would bring.
func TestAConnectionOutlastsAnyNumberOfFailedTries(t *testing.T) {
	relay := testenv.NewRelay(t, testenv.NATSServer(t, "").Address)
	var tries atomic.Int64
	conn, err := natsOptions{url: relay.Address}.connect("test", zap.NewNop(),
		nats.CustomReconnectDelay(func(int) time.Duration { tries.Add(1); return time.Millisecond }))
	testenv.Check(t, err)
	defer conn.Close()
	testenv.Eventually(t, "it is connected", conn.IsConnected)
	relay.Cut()
	testenv.Eventually(t, "it has tried often", func() bool { return tries.Load() > int64(5*time.Minute/reconnectWait) || conn.IsClosed() })
	relay.Heal()
	testenv.Eventually(t, "it is back", func() bool { return conn.IsClosed() || conn.Flush() == nil })
	if conn.IsClosed() {
		t.Fatalf("it gave up after %d tries", tries.Load())
	}
}

func TestADispatchersLimitsAddUpToLessThanTheChartGivesIt(t *testing.T) {
	var values struct {
		Dispatcher struct {
			Resources struct{ Limits struct{ Memory string } }
		}
	}
	text, err := os.ReadFile("../../../charts/millrace/values.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &values)
	}
	chart, ok := yamltext.Size(values.Dispatcher.Resources.Limits.Memory)
	if err != nil || !ok {
		t.Fatalf("the chart gives %+v: %v", values, err)
	}
	// overshoot is what DuckDB uses beyond its limit.
	const overshoot = 100 << 20
	for _, c := range []struct {
		memory, wanted, eachMiB int64
		engines                 int
	}{{chart, 0, 257, 2}, {chart, 8 << 30, 515, 1}, {3 << 30, 0, 308, 4}, {8 << 30, 1 << 30, 1024, 4}} {
		engines, each := pool.Fit(c.memory-reservedMemory, querySlots, c.wanted)
		if sum := reservedMemory + int64(engines)*(each+overshoot); sum >= c.memory || engines != c.engines || each>>20 != c.eachMiB {
			t.Errorf("%+v: %d engines of %d MiB, and %d MiB in all", c, engines, each>>20, sum>>20)
		}
	}
}
