package httpapi

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
)

// A request that needs an engine may wait and run for long, so it must not hold the memory that webhooks need.
// Its body stays on disk until it has a slot, and from then on the number of slots bounds the memory.

// answerTimeout keeps a client that does not read its rows from keeping an engine's slot for good.
const answerTimeout = 5 * time.Minute

// withQuerySlot gives an endpoint a query engine. The slot is kept until the answer is sent, since the rows are in memory until then.
func withQuerySlot(answer endpoint) endpoint {
	return func(r *http.Request) (any, error) {
		if err := receiveBody(r); err != nil {
			return nil, err
		}
		t := reservationOf(r.Context())
		if _, err := t.awaitSlot("query engine", t.engines); err != nil {
			return nil, err
		}
		defer func() { _ = t.control.SetWriteDeadline(time.Now().Add(answerTimeout)) }()
		return answer(r)
	}
}

// withCheckSlot gives an endpoint an engine that parses and binds SQL.
func withCheckSlot(answer endpoint) endpoint {
	return func(r *http.Request) (any, error) {
		if err := receiveBody(r); err != nil {
			return nil, err
		}
		release, err := AwaitCheckSlot(r.Context())
		if err != nil {
			return nil, err
		}
		defer release()
		return answer(r)
	}
}

// AwaitCheckSlot gives the sender of the request that ctx belongs to one slot at a time, so that it cannot keep out the others.
func AwaitCheckSlot(ctx context.Context) (release func(), err error) {
	t := reservationOf(ctx)
	const what = "engine for checking SQL"
	if t.privileged {
		return t.awaitSlot(what, t.checks)
	}
	own, _ := t.checksBySender.LoadOrStore(t.sender, semaphore.NewWeighted(1))
	return t.awaitSlot(what, own.(*semaphore.Weighted), t.checks)
}

func (t *reservation) awaitSlot(what string, semaphores ...*semaphore.Weighted) (release func(), err error) {
	if t.freeBody != nil {
		// Those who have the slots may be waiting for this memory.
		t.freeBody()
	}
	release, err = t.wait(what, 1, semaphores...)
	t.hasSlot = err == nil
	return release, err
}
