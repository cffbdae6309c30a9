package test

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/smtp"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// peakMiB is the most memory that a process has had resident.
func peakMiB(p *process) int {
	status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)))
	return must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)[1]))) >> 10
}

// noise is text that does not compress.
func noise(size int) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	text := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(text)
	for i, b := range text {
		text[i] = letters[b%64]
	}
	return string(text)
}

func TestLargeBodiesAtOnceKeepTheDispatcherUnderAGibibyte(t *testing.T) {
	trigger := "script_path: f/p/echo\nis_flow: false\n"
	mailbox := freeAddress()
	f := newFleet(t, files{
		"f/p/echo.py":              echoMain,
		"f/p/signed.resource.yaml": "resource_type: signature_auth\nvalue: {signature_provider: Github, secret_key: s3same}",
		"f/p/signed.http_trigger.yaml": trigger + "route_path: signed\nhttp_method: post\nrequest_type: async\n" +
			"authentication_method: signature\nauthentication_resource_path: f/p/signed",
		"f/p/in.email_trigger.yaml": trigger + "local_part: in",
		"f/p/gcp.resource.yaml":     "resource_type: gcloud\nvalue: {project_id: shop, endpoint: '" + freeAddress() + "'}",
		"f/p/push.gcp_trigger.yaml": trigger + "gcp_resource_path: f/p/gcp\ntopic_id: orders\nsubscription_id: lake\n" +
			"delivery_type: push\nsubscription_mode: existing\ndelivery_config: {authenticate: false}",
	})
	f.config += fmt.Sprintf("email: {listen: %q}\n", mailbox)
	f.programEnv = []string{"GOMAXPROCS=2", "MILLRACE_SECRET_KEYS=" + strings.Repeat("A", 43) + "="}
	dispatcher := f.dispatcher()
	f.ok("deploy")
	s := f.site(strings.Fields(f.ok("tokens", "create", "shop", "--scope", "run"))[0])

	// Scaled down, the webhooks would still take over a gibibyte if they were held all at once.
	senders, others, size := 8, 3, 2<<20
	if testenv.Long() {
		senders, others, size = 24, 24, 30<<20
	}
	const hook = "POST /jobs/run/p/f/p/echo"
	text := noise(30 << 20)
	large, body := `{"text": "`+text+`"}`, `{"text": "`+text[:size]+`"}`
	mac := hmac.New(sha256.New, []byte("s3same"))
	mac.Write([]byte(body))
	fields, multipart := form("text", text[:size])
	push := string(pushBody("m", brokerMessage{payload: text[:size/3]}))
	query := `{"sql": "SELECT 1", "padding": "` + text[:size] + `"}`
	letter := mailWith("large", "large", "")
	for i := 0; i+1000 <= size; i += 1000 {
		letter = append(append(letter, text[i:i+1000]...), "\r\n"...)
	}

	for _, load := range []struct {
		name          string
		count, status int
		send          func() answer
	}{
		{"webhooks", senders, http.StatusCreated, func() answer { return s.request(hook, large, jsonBody) }},
		{"signed requests", others, http.StatusCreated, func() answer {
			return s.request("POST /api/r/signed", body, fmt.Sprintf("X-Hub-Signature-256: sha256=%x", mac.Sum(nil)))
		}},
		{"forms", others, http.StatusCreated, func() answer { return s.request(hook, fields, multipart) }},
		{"uploads", others, http.StatusOK, func() answer { return s.request("POST /uploads?name="+strconv.Itoa(rand.Int()), body) }},
		{"pushes", others, http.StatusNoContent, func() answer { return s.request("POST /api/gcp/w/prod/f/p/push", push) }},
		{"queries", others, http.StatusOK, func() answer { return s.request("POST /query", query) }},
		{"mails", others, 250, func() answer {
			if err := smtp.SendMail(mailbox, nil, "a@shop.example", []string{"in@shop.example"}, letter); err != nil {
				return answer{status: map[bool]int{true: http.StatusTooManyRequests}[strings.HasPrefix(err.Error(), "451")], body: err.Error()}
			}
			return answer{status: 250}
		}},
	} {
		var sending sync.WaitGroup
		for range load.count {
			sending.Go(func() {
				a := load.send()
				for tries := 0; a.status == http.StatusTooManyRequests && tries < 5; tries++ {
					a = load.send()
				}
				if a.status != load.status {
					t.Errorf("one of the %s got %d: %s", load.name, a.status, a.body)
				}
			})
		}
		sending.Wait()
		peak := peakMiB(dispatcher)
		if t.Logf("after %d %s, the peak is %d MiB", load.count, load.name, peak); peak >= 1024 {
			t.Errorf("the %s took the dispatcher to %d MiB", load.name, peak)
		}
	}
	calls := 0
	for _, r := range f.history("--limit", "1000").Runs {
		if strings.Contains(r.Reason, "webhook") || strings.Contains(r.Reason, "http trigger") {
			calls++
		}
	}
	if calls != senders+2*others {
		t.Errorf("%d requests were accepted, and %d have runs", senders+2*others, calls)
	}
}

func TestASenderWithTooManyOpenRequestsIsTurnedAwayAndNoOtherIs(t *testing.T) {
	f := newFleet(t, openToAll())
	f.dispatcher()
	f.ok("deploy")
	stranger, known := f.site(""), f.site(strings.Fields(f.ok("tokens", "create", "shop", "--scope", "run"))[0])
	// Each announces the largest body, is asked for it, and sends none.
	var open []net.Conn
	for range 1024 {
		conn := must(net.Dial("tcp", f.address))
		t.Cleanup(func() { _ = conn.Close() })
		fmt.Fprintf(conn, "POST /api/r/echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", 32<<20)
		contains(t, must(bufio.NewReader(conn).ReadString('\n')), "100 Continue")
		open = append(open, conn)
	}
	if a := stranger.request("POST /api/r/echo", "{}").is(http.StatusTooManyRequests, "1024 requests open"); a.header.Get("Retry-After") == "" {
		t.Errorf("the refusal has the headers %v", a.header)
	}
	known.request("POST /jobs/run/p/f/p/echo", `{"text": "`+noise(2<<20)+`"}`).is(http.StatusCreated)
	noError(t, open[0].Close())
	testenv.Eventually(t, "the sender is let in again", func() bool { return stranger.request("POST /api/r/echo", "{}").status == http.StatusCreated })
	f.history().expect("echo:queued echo:queued")
}

func TestWhatWouldSwellInMemoryIsRefused(t *testing.T) {
	t.Parallel()
	mailbox := freeAddress()
	w := newWorkspace(t, openToAll())
	w.write(files{"millrace.yaml": fmt.Sprintf("email: {listen: %q}", mailbox)})
	s := w.serve()
	body, kind := form(strings.Repeat("n", 300<<10), "1")
	s.request("POST /jobs/run/p/f/p/echo", body, kind).is(http.StatusBadRequest, "over 256 KiB")
	// Each of these bytes takes six in JSON.
	swelling := strings.Repeat("\x01", 9<<20)
	body, kind = form("a", swelling)
	s.request("POST /jobs/run/p/f/p/echo", body, kind).is(http.StatusRequestEntityTooLarge, "over 40 MiB as JSON")
	s.request("POST /jobs/run/p/f/p/echo", "a="+swelling, "Content-Type: application/x-www-form-urlencoded").is(http.StatusRequestEntityTooLarge, "over 40 MiB as JSON")
	contains(t, fmt.Sprint(smtp.SendMail(mailbox, nil, "a@shop.example", []string{"in@shop.example"}, mailWith("a", "a", "\n"+swelling))), "552", "over 48 MiB as JSON")
	conn := must(net.Dial("tcp", mailbox))
	defer conn.Close()
	fmt.Fprintf(conn, "EHLO %s\r\nQUIT\r\n", strings.Repeat("a", 2<<20))
	if replies, _ := io.ReadAll(conn); strings.Contains(string(replies), "\n221 ") {
		t.Errorf("a command of 2 MiB was taken: %.100s", replies)
	}
}

func TestQueriesAtOnceShareFourEngines(t *testing.T) {
	f := newFleet(t, openToAll())
	dispatcher := f.dispatcher("--log-level", "debug")
	s, before := f.site(fleetToken), strings.Count(dispatcher.stderr.String(), "started an engine")
	var asking sync.WaitGroup
	for i := range 16 {
		asking.Go(func() {
			if got := s.cell(fmt.Sprint(i)); got != fmt.Sprint(i) {
				t.Errorf("query %d gave %s", i, got)
			}
		})
	}
	asking.Wait()
	if started := strings.Count(dispatcher.stderr.String(), "started an engine") - before; started < 1 || started > 4 {
		t.Errorf("%d engines were started", started)
	}
}
