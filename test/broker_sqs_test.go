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

// sqsProxy stands before ElasticMQ. It notes each call, and does what ElasticMQ does not: it checks keys, and fails single deletes.
type sqsProxy struct {
	key   string
	proxy *httputil.ReverseProxy

	mu sync.Mutex
	// deletesToFail is how many deletes are yet to fail.
	deletesToFail int
	// entries holds the size of each call, by its action.
	entries map[string][]int
}

// behindSQSProxy gives the channel as it is read through a proxy that accepts one access key.
func behindSQSProxy(t *testing.T, c brokerChannel, key string) (brokerChannel, *sqsProxy) {
	queue := must(url.Parse(c.file["queue_url"].(string)))
	f := &sqsProxy{key: key, proxy: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: queue.Host}), entries: map[string][]int{}}
	f.proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return c.override(jsonMap{"queue_url": serve(t, false, f.ServeHTTP) + queue.Path}, nil), f
}

func (f *sqsProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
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
	if action == "DeleteMessageBatch" && f.deletesToFail > 0 {
		f.deletesToFail, call.Entries[0]["ReceiptHandle"] = f.deletesToFail-1, "spoilt"
		body = must(json.Marshal(call))
	}
	f.mu.Unlock()
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	f.proxy.ServeHTTP(w, r)
}

func (f *sqsProxy) calls(action string) []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.entries[action])
}

func TestSQSMessagesLandOnceThroughLongWaitsAndFailedDeletes(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, nil)
	open := func(name string, batch jsonMap, deletesToFail int) (brokerChannel, *sqsProxy) {
		c, proxy := behindSQSProxy(t, sqsChannel(t, "").override(jsonMap{"batch": batch}, nil), "STATICKEY")
		proxy.deletesToFail = deletesToFail
		c.publish(numbered(0, 10)...)
		w.write(c.loaderFiles(name, eventColumns))
		return c, proxy
	}
	// Each queue hides a message for two seconds.
	slow, slowProxy := open("slow", jsonMap{"max_wait": "5s"}, 0)
	once, onceProxy := open("once", jsonMap{"max_records": 10, "max_wait": "1m"}, 1)
	stubborn, _ := open("stubborn", jsonMap{"max_wait": "50ms"}, 5)
	h := w.startDev()

	h.awaitLoadedOnce("slow", slow, 10)
	if extended := slowProxy.calls("ChangeMessageVisibilityBatch"); len(extended) < 2 || slices.Max(extended) != 10 {
		t.Errorf("visibility was extended in calls of %v", extended)
	}
	h.awaitLoadedOnce("once", once, 10)
	if deleted := onceProxy.calls("DeleteMessageBatch"); len(deleted) < 2 || deleted[0] != 10 || deleted[1] != 1 {
		t.Errorf("the messages were deleted in calls of %v", deleted)
	}
	h.awaitLoadedOnce("stubborn", stubborn, 10)
}

func TestAFIFOGroupKeepsItsOrderWhenAMessageFails(t *testing.T) {
	t.Parallel()
	c, calls, mended := sqsChannel(t, ".fifo"), newCallLog(t), filepath.Join(t.TempDir(), "mended")
	w := newWorkspace(t, c.triggerFiles("events", "events"))
	w.write(files{"f/p/events.py": fmt.Sprintf("import os\ndef main(msg: str):\n    assert msg != 'A1' or os.path.exists(%q)\n    ", mended) + calls.python("msg")})
	c.publish(brokerMessage{"a", "A0"}, brokerMessage{"a", "A1"}, brokerMessage{"a", "A2"})
	h := w.startDev()
	held := h.awaitState("events", api.TriggerBlocked)
	contains(t, held.LastError, c.name+" id ")
	c.publish(brokerMessage{"a", "A3"})
	h.until("the later messages wait", func() bool { return c.drained() && h.trigger("events").Waiting == 3 })

	noError(t, os.WriteFile(mended, nil, 0o600))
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
