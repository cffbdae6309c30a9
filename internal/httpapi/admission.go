package httpapi

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/millrace/millrace/internal/engine/sandbox"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// One sender gets half of each limit, so that it cannot keep out the others.
	openRequests          = 2048
	openRequestsPerSender = 1024
	spooledBytes          = 2 << 30
	spooledBytesPerSender = 1 << 30
	// headerUnit is how many bytes of headers count as one more request.
	headerUnit = 64 << 10

	// largeBodyBytes is how much of large bodies is in memory at once. Decoding and storing one takes several times its size.
	largeBodyBytes = 48 << 20
	// maxBodyWeight is the most that one body counts for. Two such never fit together, and one need not wait until all else has ended.
	maxBodyWeight = 32 << 20
	// gcAfterBytes is the size of body whose garbage is collected before another is let in. Left alone, the heap would double first.
	gcAfterBytes = 8 << 20
	// Small bodies have a share of their own, so that they never wait behind a large one.
	smallBody      = 1 << 20
	smallBodyBytes = 16 << 20
	// A storage's client buffers up to about uploadBuffer of each file that it is sending.
	uploadBuffer = 32 << 20
	uploadBytes  = 4 * uploadBuffer

	// queueSeconds is how long a request waits for memory or for an engine.
	queueSeconds = 60
)

// admission bounds what the requests in flight hold together.
type admission struct {
	requests, spooled, uploaded quota
	small, large, uploads       *semaphore.Weighted
	// engines has a slot for each engine that runs queries, and checks for each that checks SQL.
	engines, checks *semaphore.Weighted
	// checksBySender holds a semaphore of one slot for each sender that has been let in.
	checksBySender sync.Map
}

func (s *Server) admission() *admission {
	s.admitOnce.Do(func() { s.inFlight = newAdmission(s.Confined.Slots(), s.Storage.Settings.Limits.Upload) })
	return s.inFlight
}

func newAdmission(queryEngines int, largestUpload int64) *admission {
	uploaded := max(largestUpload, spooledBytesPerSender)
	return &admission{
		requests: quota{limit: openRequests, perSender: openRequestsPerSender},
		spooled:  quota{limit: spooledBytes, perSender: spooledBytesPerSender},
		uploaded: quota{limit: 2 * uploaded, perSender: uploaded},
		small:    semaphore.NewWeighted(smallBodyBytes), large: semaphore.NewWeighted(largeBodyBytes), uploads: semaphore.NewWeighted(uploadBytes),
		engines: semaphore.NewWeighted(int64(queryEngines)), checks: semaphore.NewWeighted(sandbox.Engines),
	}
}

// everyone is the key under which a quota keeps its total.
const everyone = ""

// quota counts something that is refused, rather than waited for, once there is too much of it.
type quota struct {
	limit, perSender int64

	mu   sync.Mutex
	used map[string]int64
}

// add counts n more for a sender or for everyone, unless that is too many. A negative n gives back.
func (q *quota) add(sender string, n int64) bool {
	limit := q.perSender
	if sender == everyone {
		limit = q.limit
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[sender]+n > limit {
		return false
	}
	if q.used == nil {
		q.used = map[string]int64{}
	}
	if q.used[sender] += n; q.used[sender] == 0 {
		delete(q.used, sender)
	}
	return true
}

// reservation is what one request or mail holds, until it ends. Only that request's goroutine uses it.
type reservation struct {
	*admission
	ctx context.Context
	// control is nil for a mail.
	control *http.ResponseController
	// privileged is set for the server's own token, which is never refused, and waits as long as it takes.
	privileged bool
	sender     string
	weight     int64
	// freeBody is set while a body is in memory.
	freeBody func()
	// hasSlot is set once the request has had an engine slot.
	hasSlot bool
	undo    []func()
}

type reservationKey struct{}

func reservationOf(ctx context.Context) *reservation {
	return ctx.Value(reservationKey{}).(*reservation)
}

func tooBusy(format string, args ...any) error {
	return diagnostic.RateLimited.Errorf(format, args...).WithFix("send it again later")
}

// withReservation counts a request for as long as next runs.
func (s *Server) withReservation(w http.ResponseWriter, r *http.Request, next handler) error {
	t := &reservation{admission: s.admission(), ctx: r.Context(), control: http.NewResponseController(w), privileged: s.hasOwnToken(r), weight: 1 + headerSize(r)/headerUnit}
	defer t.end()
	if !t.take(&t.requests, everyone, t.weight) {
		return tooBusy("the server has %d requests open", openRequests)
	}
	r = r.WithContext(context.WithValue(r.Context(), reservationKey{}, t))
	r.Body = idleTimeoutBody{r.Body, t.control}
	return next(w, r)
}

func headerSize(r *http.Request) int64 {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return int64(size)
}

// setSender counts the request against its sender, the first time that one is named.
func (t *reservation) setSender(sender string) error {
	if t.sender != "" {
		return nil
	}
	if t.sender = sender; !t.take(&t.requests, sender, t.weight) {
		return tooBusy("%s has %d requests open", sender, openRequestsPerSender)
	}
	return nil
}

func (t *reservation) take(q *quota, sender string, n int64) bool {
	if t.privileged {
		return true
	}
	taken := q.add(sender, n)
	if taken {
		t.undo = append(t.undo, func() { q.add(sender, -n) })
	}
	return taken
}

// wait takes n of each semaphore, in the order of arrival. what says what is short.
func (t *reservation) wait(what string, n int64, semaphores ...*semaphore.Weighted) (release func(), err error) {
	ctx := t.ctx
	if !t.privileged {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, queueSeconds*time.Second)
		defer cancel()
	}
	var held []*semaphore.Weighted
	release = sync.OnceFunc(func() {
		for _, of := range held {
			of.Release(n)
		}
	})
	for _, of := range semaphores {
		if err := of.Acquire(ctx, n); err != nil {
			if release(); errors.Is(err, context.DeadlineExceeded) {
				err = tooBusy("the server has had no %s free for %d seconds", what, queueSeconds)
			}
			return nil, err
		}
		held = append(held, of)
	}
	t.undo = append(t.undo, release)
	return release, nil
}

// reserveMemory waits until a body of that size may be in memory.
func (t *reservation) reserveMemory(size int64) error {
	share := t.large
	if size <= smallBody {
		share = t.small
	}
	release, err := t.wait("memory", min(size, maxBodyWeight), share)
	if err != nil {
		return err
	}
	t.freeBody = sync.OnceFunc(func() {
		if size >= gcAfterBytes {
			runtime.GC()
		}
		release()
	})
	t.undo = append(t.undo, t.freeBody)
	return nil
}

// dropBody is for a request that goes on long after its body has been stored.
func dropBody(r *http.Request) {
	r.Body = http.NoBody
	if t := reservationOf(r.Context()); t.freeBody != nil {
		t.freeBody()
	}
}

func (t *reservation) end() {
	for _, undo := range slices.Backward(t.undo) {
		undo()
	}
}

// burstSeconds is how many seconds' worth of requests a sender may make at once.
const burstSeconds = 10

// throttle keeps an allowance of requests for each sender.
type throttle struct {
	mu      sync.Mutex
	senders map[string]*rate.Limiter
	swept   time.Time
}

func (t *throttle) allow(sender string, perSecond int, now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.senders == nil {
		t.senders = map[string]*rate.Limiter{}
	}
	if now.Sub(t.swept) > burstSeconds*time.Second {
		// A full allowance is the same as none.
		maps.DeleteFunc(t.senders, func(_ string, l *rate.Limiter) bool { return l.TokensAt(now) >= float64(l.Burst()) })
		t.swept = now
	}
	if t.senders[sender] == nil {
		t.senders[sender] = rate.NewLimiter(rate.Limit(perSecond), burstSeconds*perSecond)
	}
	return t.senders[sender].AllowN(now, 1)
}

// limitRate counts a request against its sender, and refuses it if that has made too many, or has too many open.
func (s *Server) limitRate(r *http.Request, sender string) error {
	if limit := s.Storage.Settings.Limits.RequestsPerSecond; !s.throttle.allow(sender, limit, time.Now()) {
		return diagnostic.RateLimited.Errorf("%s has sent more than %d requests a second", sender, limit).
			WithFix("send it again later, or raise limits.requests_per_second")
	}
	return reservationOf(r.Context()).setSender(sender)
}

// addressOf names a sender that has shown no good token.
func addressOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return "the address " + host
}
