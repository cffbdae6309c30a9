package httpapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
)

// load sends requests to a server with one query engine. Under synctest, a wait runs out as soon as nothing else can go on.
type load struct {
	*Server
	t *testing.T
}

func underLoad(t *testing.T, test func(load)) {
	synctest.Test(t, func(t *testing.T) {
		config := testenv.Must(settings.Load(t.TempDir(), ""))
		s := &Server{}
		s.Storage.Settings = config
		s.Storage.Folders = testenv.Must(storage.NewSet(config).SystemFolders(t.Context()))
		s.admitOnce.Do(func() { s.inFlight = newAdmission(1, config.Limits.Upload) })
		test(load{s, t})
	})
}

func (l load) send(sender string, answer endpoint, body io.Reader) *httptest.ResponseRecorder {
	recorded := httptest.NewRecorder()
	l.handle(func(_ http.ResponseWriter, r *http.Request) error {
		err := reservationOf(r.Context()).setSender(sender)
		if err == nil {
			_, err = answer(r)
		}
		return err
	}).ServeHTTP(recorded, httptest.NewRequest(http.MethodPost, "/", body))
	return recorded
}

// expect wants a 429 that says refusal, or a 200 if that is empty.
func (l load) expect(sender string, answer endpoint, size int, refusal string) {
	l.t.Helper()
	got, want := l.send(sender, answer, jsonOfSize(size)), http.StatusOK
	if refusal != "" {
		want = http.StatusTooManyRequests
	}
	if got.Code != want || !strings.Contains(got.Body.String(), refusal) || (got.Header().Get("Retry-After") == "") != (refusal == "") {
		l.t.Errorf("%s got %d %s, want %d %s", sender, got.Code, got.Body, want, refusal)
	}
}

// hold starts requests that read their bodies, and then last until the test ends.
func (l load) hold(sender string, count, size int, withSlot func(endpoint) endpoint) {
	for range count {
		go l.send(sender, withSlot(func(r *http.Request) (any, error) {
			_, err := decode(r)
			<-l.t.Context().Done()
			return nil, err
		}), jsonOfSize(size))
	}
	synctest.Wait()
}

func jsonOfSize(size int) io.Reader { return strings.NewReader("0" + strings.Repeat(" ", size-1)) }

func decode(r *http.Request) (any, error) { return readJSON[int](r) }

func withNoSlot(answer endpoint) endpoint { return answer }

func TestABodyGets429WhenNoMemoryComesFree(t *testing.T) {
	underLoad(t, func(l load) {
		l.hold("a", smallBodyBytes/smallBody, smallBody, withNoSlot)
		l.expect("b", decode, 1, "no memory free for 60 seconds")
		l.expect("b", decode, smallBody+1, "")
	})
}

func TestSlowQueriesHoldNoMemoryAndTheNextGets429(t *testing.T) {
	underLoad(t, func(l load) {
		l.hold("reader", 2*smallBodyBytes/smallBody, smallBody, withQuerySlot)
		if !l.inFlight.small.TryAcquire(smallBodyBytes) {
			l.t.Fatal("the queries hold memory that webhooks need")
		}
		l.inFlight.small.Release(smallBodyBytes)
		l.expect("other", withQuerySlot(decode), 1, "no query engine free for 60 seconds")
	})
}

func TestOneSendersSlowChecksHoldUpNoOther(t *testing.T) {
	underLoad(t, func(l load) {
		l.hold("reader", 2*smallBodyBytes/smallBody, smallBody, withCheckSlot)
		if !l.inFlight.small.TryAcquire(smallBodyBytes) {
			l.t.Fatal("the checks hold memory that webhooks need")
		}
		l.inFlight.small.Release(smallBodyBytes)
		l.expect("deployer", withCheckSlot(decode), 1, "")
		l.expect("reader", withCheckSlot(decode), 1, "no engine for checking SQL free for 60 seconds")
		l.hold("second", 1, 1, withCheckSlot)
		l.expect("deployer", withCheckSlot(decode), 1, "no engine for checking SQL free for 60 seconds")
	})
}

func TestABodyGets429WhenTheDisksQuotaIsUsedUp(t *testing.T) {
	underLoad(t, func(l load) {
		const refusal = "too many large bodies"
		l.inFlight.spooled.limit, l.inFlight.spooled.perSender = 2*spoolStep, spoolStep
		l.hold("a", 1, spoolStep, withNoSlot)
		l.expect("a", decode, spoolStep, refusal)
		l.expect("b", decode, spoolStep, "")
		l.hold("b", 1, spoolStep, withNoSlot)
		l.expect("c", withQuerySlot(decode), spoolStep, refusal)
		l.expect("c", decode, spoolAfter, "")
	})
}

func TestAnUploadGets429WhenTheDisksQuotaIsUsedUp(t *testing.T) {
	underLoad(t, func(l load) {
		const refusal = "too many uploads"
		l.Storage.Settings.Limits.Upload, l.inFlight.uploaded.limit, l.inFlight.uploaded.perSender = 100, 200, 100
		begin := func(sender string) *io.PipeWriter {
			body, rest := io.Pipe()
			go l.send(sender, l.upload, io.MultiReader(jsonOfSize(99), body))
			synctest.Wait()
			return rest
		}
		a := begin("a")
		l.expect("a", l.upload, 2, refusal)
		l.expect("b", l.upload, 100, "")
		b := begin("b")
		l.expect("c", l.upload, 3, refusal)
		_, _ = a.Close(), b.CloseWithError(io.ErrUnexpectedEOF)
		synctest.Wait()
		if used := l.inFlight.uploaded.used; len(used) > 0 {
			l.t.Errorf("uploads that have ended still count: %v", used)
		}
		if got := l.send("a", l.upload, io.MultiReader(jsonOfSize(101))); got.Code != http.StatusRequestEntityTooLarge {
			l.t.Errorf("an upload past its limit got %d %s", got.Code, got.Body)
		}
	})
}
