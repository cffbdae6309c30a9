package pgsql

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// cancelTimeout is how long a cancelled statement has to end. It allows for a busy pooler,
	// which must connect to the server to pass a cancel request on, and drops it if its client has left.
	cancelTimeout = 15 * time.Second
	// cancelPause follows each request, so that the request cannot hit the connection's next statement.
	cancelPause = 250 * time.Millisecond
)

// canceller stops a statement on the server when its context ends. Closing the socket alone would leave it running.
//
// pgx's own handler hangs up on its cancel request as soon as the statement ends, which can crash PgBouncer 1.18.
// It also asks only once, and a server ignores a request that arrives before the statement does.
type canceller struct {
	conn    *pgconn.PgConn
	stop    context.CancelFunc
	sending sync.WaitGroup
}

// HandleCancel sends cancel requests until the statement has ended, and waits for the answer to each.
func (c *canceller) HandleCancel(context.Context) {
	deadline := time.Now().Add(cancelTimeout)
	_ = c.conn.Conn().SetDeadline(deadline)
	request, release := context.WithDeadline(context.Background(), deadline)
	running, stop := context.WithCancel(request)
	c.stop = stop
	c.sending.Go(func() {
		defer release()
		for running.Err() == nil {
			_ = c.conn.CancelRequest(request)
			time.Sleep(cancelPause)
		}
	})
}

// HandleUnwatchAfterCancel is called once the statement has ended, or the deadline has passed.
func (c *canceller) HandleUnwatchAfterCancel() {
	c.stop()
	c.sending.Wait()
	_ = c.conn.Conn().SetDeadline(time.Time{})
}
