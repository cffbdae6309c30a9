package fleet

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/testenv"
)

// The client's own limit is 60 tries. These are hurried, and as many as five minutes would bring.
func TestAConnectionOutlastsAnyNumberOfFailedTries(t *testing.T) {
	relay := testenv.NewRelay(t, testenv.NATSBroker(t, "").Address)
	var tries atomic.Int64
	conn, err := natsOptions{url: relay.Address}.connect("test", zap.NewNop(),
		nats.CustomReconnectDelay(func(int) time.Duration { tries.Add(1); return time.Millisecond }))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	testenv.Eventually(t, "it is connected", conn.IsConnected)
	relay.Cut()
	testenv.Eventually(t, "it has tried often", func() bool { return tries.Load() > int64(5*time.Minute/reconnectWait) || conn.IsClosed() })
	relay.Mend()
	testenv.Eventually(t, "it is back", func() bool { return conn.IsClosed() || conn.Flush() == nil })
	if conn.IsClosed() {
		t.Fatalf("it gave up after %d tries", tries.Load())
	}
}
