package test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

const (
	jsonBody  = "Content-Type: application/json"
	formBody  = "Content-Type: application/x-www-form-urlencoded"
	echoMain  = "def main(**args):\n    return args"
	hookTable = "-- pipeline\n-- on webhook\n-- materialize ducklake://main/hits append\n-- $n (integer)\nSELECT $n AS n"
)

func TestAWebhooksBodyBecomesItsArguments(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/echo.py": echoMain, "f/p/key.variable.yaml": "value: hidden",
		"f/p/plain.py": "def main(n: int):\n    return 1 // n",
		"f/p/raw.py":   "def main(raw_string: str):\n    data = raw_string.encode(errors='surrogateescape')\n    return [len(data), data[:3].hex()]",
		"f/p/pre.ts":   "export function preprocessor(event) { return { seen: [event.kind, event.body, event.query.q, event.headers['x-shop']] } }\nexport function main(seen) { return seen }",
		"f/p/page.py":  "def main():\n    return {'windmill_status_code': 202, 'windmill_content_type': 'text/html', 'windmill_headers': {'X-Shop': 'eu'}, 'result': '<b>hi</b>'}",
		"f/p/files.py": "import wmill\n\ndef main(note: str, docs: list):\n    return [note] + [wmill.load_s3_file(doc).decode() for doc in docs]",
	}).serve()
	const wait = "POST /jobs/run_wait_result/p/f/p/"
	s.request(wait+"echo", `{"a": [1, 2.5], "key": "$var:f/p/key"}`, jsonBody).returns(`{"a": [1, 2.5], "key": "$var:f/p/key"}`)
	s.request(wait+"echo", `{"a": 1}`, formBody).returns(`{"a": 1}`)
	s.request(wait+"echo", "a=x+y&b=1&b=%C3%A9", formBody).returns(`{"a": "x y", "b": ["1", "é"]}`)
	s.request(wait+"echo", "").returns(`{}`)
	s.request(wait+"echo", "[1]", jsonBody).returns(`{"body": [1]}`)
	s.request(wait+"echo?wrap_body=true&raw=true", `{"a":1}`, jsonBody).returns(`{"body": {"a": 1}, "raw_string": "{\"a\":1}"}`)
	s.request(wait+"echo?token=t&include_query=q,token&include_header=X-Shop,Authorization,Millrace-Proxy&q=7", "", "X-Shop: eu").returns(`{"q": "7", "x_shop": "eu"}`)
	s.request("GET /jobs/run_wait_result/p/f/p/echo?payload="+base64.URLEncoding.EncodeToString([]byte(`{"a": "??>"}`)), "").returns(`{"a": "??>"}`)
	s.request(wait+"pre?q=7", `{"a": 1}`, "X-Shop: eu").returns(`["webhook", {"a": 1}, "7", "eu"]`)
	s.request(wait+"pre?skip_preprocessor=true", `{"seen": 1}`).returns(`1`)
	body, kind := form("note", "two", "docs=a.txt", "first", "docs=../b*.txt", "second")
	s.request(wait+"files", body, kind).returns(`["two", "first", "second"]`)
	s.request(wait+"files", body[:len(body)-70], kind).is(http.StatusBadRequest)

	s.request(wait+"raw", "\xff\x00{", jsonBody).returns(`[3, "ff007b"]`)
	s.request(wait+"raw", strings.Repeat("a", 10<<20), "Content-Type: text/plain").returns(fmt.Sprintf(`[%d, "616161"]`, 10<<20))
	s.request(wait+"raw", strings.Repeat("a", 32<<20+1)).is(http.StatusRequestEntityTooLarge, "multipart")
	s.request(wait+"plain", `{"n": 1,}`, jsonBody).is(http.StatusBadRequest, "neither JSON nor a form", "raw_string")
	s.request(wait+"plain", `{"n": 0}`).is(http.StatusUnprocessableEntity, `"error"`, "ZeroDivisionError")
	s.request(wait+"missing", "").is(http.StatusNotFound, "f/p/missing")
	s.request(wait+"plain?job_id=7", "").is(http.StatusBadRequest, "not a UUID")
	s.request("GET /jobs/run_wait_result/p/f/p/echo", "", "Sec-Fetch-Site: cross-site").is(http.StatusForbidden)

	page := s.request(wait+"page", "").is(http.StatusAccepted)
	if page.body != "<b>hi</b>" || page.header.Get("X-Shop") != "eu" || !strings.HasPrefix(page.header.Get("Content-Security-Policy"), "sandbox") {
		t.Errorf("the reply that the script shaped is %+v", page)
	}
	s.request("POST /jobs/run_and_stream/p/f/p/plain", `{"n": 1}`).is(http.StatusOK, `data: {"completed":true,"only_result":1,`)

	later := s.request("POST /jobs/run/p/f/p/plain?scheduled_in_secs=3600", `{"n": 1}`).is(http.StatusCreated).body
	id := s.request("POST /jobs/run/p/f/p/plain", `{"n": 1}`).is(http.StatusCreated).body
	testenv.Eventually(t, "the result can be fetched", func() bool { return s.request("GET /jobs_u/completed/get_result/"+id, "").body == "1\n" })
	s.request("GET /jobs_u/completed/get_result_maybe/"+later, "").is(http.StatusOK, `"started":false`)
	s.ok("runs", "cancel", later)
	s.request("GET /jobs_u/get/"+later, "").is(http.StatusOK, `"canceled":true`)
}

func TestAWebhookIsDurableBeforeItsReplyAndARepeatStartsNoSecondRun(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/hits.sql": hookTable, "f/p/other.py": echoMain, "f/p/total.sql": table("total", "", "SELECT sum(n) AS n FROM ducklake.main.hits")})
	const route, fixed = "POST /jobs/run/p/f/p/hits", "?job_id=0b9c3a52-1111-4222-8333-444455556666"
	for i, point := range []string{faults.BeforeHandOff, faults.AfterHandOff} {
		s := w.serve(faults.Variable + "=" + point)
		s.request(route, fmt.Sprintf(`{"n": %d}`, i+1), "Idempotency-Key: "+point).is(0)
		<-s.process.exited
	}
	s := w.serve()
	s.awaitCell("SELECT list(n) FROM hits", "[2]")
	// The body is far over what a message of NATS may hold.
	s.request(route+fixed, `{"n": 4, "pad": "`+strings.Repeat("x", 5<<20)+`"}`).is(http.StatusCreated)
	s.process.kill()

	s = w.serve()
	var senders sync.WaitGroup
	ids := make([]string, 8)
	for i := range ids {
		senders.Go(func() { ids[i] = s.request(route, `{"n": 1}`, "Idempotency-Key: "+faults.BeforeHandOff).body })
	}
	senders.Wait()
	if strings.Count(strings.Join(ids, ""), ids[0]) != len(ids) {
		t.Errorf("one key gave the runs %v", ids)
	}
	s.request(route, `{"n": 2}`, "Idempotency-Key: "+faults.AfterHandOff).is(http.StatusCreated)
	s.request(route+fixed, `{"n": 4}`).is(http.StatusCreated, fixed[len("?job_id="):])
	s.request("POST /jobs/run/p/f/p/other"+fixed, "").is(http.StatusConflict, "another script")
	for range 2 {
		s.request("POST /jobs/run_wait_result/p/f/p/hits", `{"n": 8}`).is(http.StatusOK)
	}
	s.awaitCell("SELECT n FROM total", "23")
	if got := s.cell("SELECT list(n ORDER BY n) FROM hits"); got != "[1,2,4,8,8]" {
		t.Errorf("the table has %s", got)
	}
}

func TestAFileIsUploadedOverHTTPAndLoadedOnce(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/rows.sql": "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/rows append\n-- data_test not_null id\n-- $file (s3object)\nFROM read_csv($file)",
		"f/p/tenant.sql": "-- pipeline\n-- on webhook\n-- partitioned dynamic key=\"$.shop.id\"\n-- materialize ducklake://main/tenant\n" +
			"SELECT payload::JSON->>'note' AS note FROM trigger_events",
	}).serve()
	for range 2 {
		body, kind := form("anything=a.csv", "id,name\n1,one\n")
		s.request("POST /jobs/run_wait_result/p/f/p/rows", body, kind).is(http.StatusOK)
	}
	s.request("POST /uploads/p/f/p/rows?name=b.csv&wait=true", "id,name\n2,two\n").is(http.StatusOK)
	s.request("POST /uploads/p/f/p/rows?name=c.csv&wait=true", "id,name\n,none\n3,three\n").is(http.StatusUnprocessableEntity, "not_null", "none")
	s.request("POST /uploads/p/f/p/tenant", "").is(http.StatusBadRequest, "no S3Object parameter")
	s.request("POST /jobs/run_wait_result/p/f/p/rows", fmt.Sprintf(`{"file": %q}`, s.path("f/p/rows.sql"))).is(http.StatusUnprocessableEntity, "file")
	s.awaitCell("SELECT list(id ORDER BY id) FROM rows", "[1,2]")

	for _, body := range []string{`{"shop": {"id": "a"}, "note": "old"}`, `{"shop": {"id": "a b.*>é"}, "note": "odd"}`, `{"shop": {"id": "a"}, "note": "new"}`} {
		s.request("POST /jobs/run_wait_result/p/f/p/tenant", body).is(http.StatusOK)
	}
	s.request("POST /jobs/run/p/f/p/tenant", "{}").is(http.StatusBadRequest, "$.shop.id")
	s.expectRows("SELECT _wm_partition, note FROM tenant ORDER BY 1", "a,new a b.*>é,odd")
}

func TestHTTPTriggersRouteAndAuthenticate(t *testing.T) {
	t.Parallel()
	content := files{
		"f/p/show.py": "def preprocessor(event):\n    return {'seen': event}\n\ndef main(seen: dict):\n    return seen", "f/p/echo.py": echoMain,
		"f/p/secret.variable.yaml": "value: s3same",
		"f/p/key.resource.yaml":    "resource_type: api_key_auth\nvalue: {api_key_header: X-Key, api_key_secret: '$var:f/p/secret'}",
		"f/p/basic.resource.yaml":  "resource_type: basic_http_auth\nvalue: {username: shop, password: s3same}",
		"f/p/signed.resource.yaml": "resource_type: signature_auth\nvalue: {signature_provider: Github, secret_key: s3same}",
		"f/p/blank.resource.yaml":  "resource_type: api_key_auth\nvalue: {api_key_header: X-Key, api_key_secret: ''}",
	}
	route := func(name, script, path, method, more string) {
		content["f/p/"+name+".http_trigger.yaml"] = fmt.Sprintf("script_path: f/p/%s\nis_flow: false\nroute_path: %s\nhttp_method: post\nauthentication_method: %s\n"+
			"authentication_resource_path: %s\n%s\n", script, path, method, map[bool]string{true: "f/p/" + name, false: "null"}[content["f/p/"+name+".resource.yaml"] != ""], more)
	}
	route("order", "show", "orders/:id", "none", "allowed_origins: ['https://shop.example']")
	route("latest", "echo", "orders/latest", "none", "wrap_body: true\nraw_string: true")
	route("later", "echo", "later/*rest", "windmill", "request_type: async\nworkspaced_route: true")
	route("stream", "echo", "stream", "none", "request_type: sync_sse")
	route("own", "show", "own", "custom_script", "")
	route("key", "show", "key", "api_key", "")
	route("basic", "show", "basic", "basic_http", "")
	route("signed", "echo", "signed", "signature", "")
	route("blank", "echo", "blank", "api_key", "")
	s := newWorkspace(t, content).serve()

	s.request("POST /api/r/orders/a%2Fb?x=1", "{}").is(http.StatusOK, `"kind":"http"`, `"params":{"id":"a/b"}`, `"route":"orders/:id"`, `"method":"post"`, `"query":{"x":"1"}`)
	s.request("POST /api/r/orders/latest", `{"a":1}`).returns(`{"body": {"a": 1}, "raw_string": "{\"a\":1}"}`)
	s.request("POST /api/r/default/later/a/b", "").is(http.StatusCreated)
	s.request("POST /api/r/later/a/b", "").is(http.StatusNotFound)
	s.request("GET /api/r/orders/1", "").is(http.StatusMethodNotAllowed)
	s.request("POST /api/r/stream", `{"a": 1}`).is(http.StatusOK, `"only_result":{"a":1}`)
	s.request("POST /api/r/own", "{ }", "Authorization: mine").is(http.StatusOK, `"authorization":"mine"`, `"raw_string":"{ }"`)

	preflight := s.request("OPTIONS /api/r/orders/1", "", "Origin: https://shop.example", "Access-Control-Request-Method: POST").is(http.StatusNoContent)
	contains(t, preflight.header.Get("Access-Control-Allow-Origin"), "https://shop.example")
	s.request("POST /api/r/orders/1", "", "Origin: https://other.example").is(http.StatusForbidden, "allowed_origins")
	s.request("POST /api/r/stream", "", "Origin: https://shop.example").is(http.StatusForbidden)

	signed := func(secret string) string {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte(`{"a": 1}`))
		return fmt.Sprintf("X-Hub-Signature-256: sha256=%x", mac.Sum(nil))
	}
	for name, header := range map[string]func(secret string) string{
		"key": func(secret string) string { return "X-Key: " + secret }, "signed": signed,
		"basic": func(secret string) string {
			return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("shop:"+secret))
		},
	} {
		s.request("POST /api/r/"+name, `{"a": 1}`).is(http.StatusUnauthorized)
		s.request("POST /api/r/"+name, `{"a": 1}`, header("wrong")).is(http.StatusUnauthorized)
		seen := s.request("POST /api/r/"+name, `{"a": 1}`, header("s3same")).is(http.StatusOK, `"a":1`).body
		if strings.Contains(seen, "x-key") || strings.Contains(seen, "authorization") || strings.Contains(seen, "millrace-proxy") {
			t.Errorf("the script of %s was given a credential: %s", name, seen)
		}
	}
	s.request("POST /api/r/blank", "").is(http.StatusServiceUnavailable, "not set up")
	s.process.awaitOutput("api_key_header and api_key_secret")

	s.ok("triggers", "pause", "f/p/latest")
	s.request("POST /api/r/orders/latest", "").is(http.StatusServiceUnavailable, "paused")
	s.ok("triggers", "resume", "f/p/latest")
	s.request("POST /api/r/orders/latest", "").is(http.StatusOK)

	route("twin", "echo", "orders/:other", "none", "")
	route("typo", "echo", "typo", "apikey", "")
	s.write(content)
	s.exits(1, "pipeline", "check").says("also has the route POST orders/:", "f/p/typo.http_trigger.yaml:5: ", `cannot be "apikey"`)
}
