package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
)

// sqsFront stands before ElasticMQ. It notes each call, and does what ElasticMQ does not: it checks keys, and fails single deletes.
type sqsFront struct {
	key   string
	proxy *httputil.ReverseProxy

	mu sync.Mutex
	// spoil is how many deletes are yet to fail.
	spoil int
	// entries holds the size of each call, by its action.
	entries map[string][]int
}

// behindFront gives the channel as it is read through a front that accepts one access key.
func behindFront(t *testing.T, c brokerChannel, key string) (brokerChannel, *sqsFront) {
	queue := must(url.Parse(c.file["queue_url"].(string)))
	f := &sqsFront{key: key, proxy: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: queue.Host}), entries: map[string][]int{}}
	f.proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return c.but(keyed{"queue_url": serve(t, false, f.ServeHTTP) + queue.Path}, nil), f
}

func (f *sqsFront) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if signed := r.Header.Get("Authorization"); !strings.Contains(signed, "Credential="+f.key+"/") || !strings.Contains(signed, "/eu-west-1/sqs/") {
		http.Error(w, `{"__type": "com.amazon.coral.service#UnrecognizedClientException"}`, http.StatusForbidden)
		return
	}
	body, _ := io.ReadAll(r.Body)
	var call struct {
		QueueURL string `json:"QueueUrl"`
		Entries  []map[string]any
	}
	_ = json.Unmarshal(body, &call)
	action := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")
	f.mu.Lock()
	f.entries[action] = append(f.entries[action], len(call.Entries))
	if action == "DeleteMessageBatch" && f.spoil > 0 {
		f.spoil, call.Entries[0]["ReceiptHandle"] = f.spoil-1, "spoilt"
		body = must(json.Marshal(call))
	}
	f.mu.Unlock()
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	f.proxy.ServeHTTP(w, r)
}

func (f *sqsFront) calls(action string) []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.entries[action])
}

func TestSQSMessagesLandOnceThroughLongWaitsAndFailedDeletes(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, nil)
	open := func(name string, batch keyed, spoil int) (brokerChannel, *sqsFront) {
		c, front := behindFront(t, sqsChannel(t, "").but(keyed{"batch": batch}, nil), "STATICKEY")
		front.spoil = spoil
		c.publish(numbered(0, 10)...)
		w.write(c.loads(name, eventColumns))
		return c, front
	}
	// Each queue hides a message for two seconds.
	slow, slowFront := open("slow", keyed{"max_wait": "5s"}, 0)
	once, onceFront := open("once", keyed{"max_records": 10, "max_wait": "1m"}, 1)
	stubborn, _ := open("stubborn", keyed{"max_wait": "50ms"}, 5)
	h := w.hostBrokers()

	h.awaitOnce("slow", slow, 10)
	if extended := slowFront.calls("ChangeMessageVisibilityBatch"); len(extended) < 2 || slices.Max(extended) != 10 {
		t.Errorf("visibility was extended in calls of %v", extended)
	}
	h.awaitOnce("once", once, 10)
	if deleted := onceFront.calls("DeleteMessageBatch"); len(deleted) < 2 || deleted[0] != 10 || deleted[1] != 1 {
		t.Errorf("the messages were deleted in calls of %v", deleted)
	}
	h.awaitOnce("stubborn", stubborn, 10)
}

func TestAFIFOGroupKeepsItsOrderWhenAMessageFails(t *testing.T) {
	t.Parallel()
	c, calls, mended := sqsChannel(t, ".fifo"), newCallLog(t), filepath.Join(t.TempDir(), "mended")
	w := newWorkspace(t, c.feeds("events", "events"))
	w.write(files{"f/p/events.py": fmt.Sprintf("import os\ndef main(msg: str):\n    assert msg != 'A1' or os.path.exists(%q)\n    ", mended) + calls.python("msg")})
	c.publish(brokerMessage{"a", "A0"}, brokerMessage{"a", "A1"}, brokerMessage{"a", "A2"})
	h := w.hostBrokers()
	held := h.awaitState("events", api.TriggerBlocked)
	contains(t, held.LastError, c.name+" id ")
	c.publish(brokerMessage{"a", "A3"})
	h.until("the later messages wait", func() bool { return c.drained() && h.trigger("events").Waiting == 3 })

	succeeds(t, os.WriteFile(mended, nil, 0o600))
	w.ok("runs", "retry", held.BlockedBy)
	if got := strings.Join(calls.await(h, 4), " "); got != "A0 A1 A2 A3" {
		t.Errorf("the script got through %s", got)
	}
}

// mockSTS gives the key ROLEKEY for the role reader: to the key STATICKEY, or for the token "web token".
func mockSTS(t *testing.T) (env []string) {
	sts := serve(t, false, func(w http.ResponseWriter, r *http.Request) {
		trusted := strings.Contains(r.Header.Get("Authorization"), "Credential=STATICKEY/") || r.FormValue("WebIdentityToken") == "web token"
		if !trusted || path.Base(r.FormValue("RoleArn")) != "reader" {
			http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not trusted</Message></Error></ErrorResponse>", http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>ROLEKEY</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"+
			"<SessionToken>t</SessionToken><Expiration>%[2]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
			r.FormValue("Action"), time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	})
	tokens := newWorkspace(t, files{"token": "web token"})
	return []string{"AWS_ENDPOINT_URL_STS=" + sts, "AWS_WEB_IDENTITY_TOKEN_FILE=" + tokens.path("token"), "AWS_ROLE_ARN=" + awsRole + "pod"}
}

const awsRole = "arn:aws:iam::123456789012:role/"
