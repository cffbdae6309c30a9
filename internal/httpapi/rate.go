package httpapi

import (
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/millrace/millrace/pkg/diagnostic"
)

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
