package test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/millrace/millrace/internal/protocol/api"
)

// contract holds requests and answers to the OpenAPI document, and notes which operations were used.
type contract struct {
	*site
	unused map[*openapi3.Operation]string
	doc    *openapi3.T
}

func newContract(s *site) contract {
	c := contract{site: s, unused: map[*openapi3.Operation]string{}, doc: must(openapi3.NewLoader().LoadFromFile("../docs/openapi.yaml"))}
	noError(s.t, c.doc.Validate(s.t.Context()))
	// Clients must allow for new keys, but here one that the document lacks is a fault.
	for _, schema := range c.doc.Components.Schemas {
		schema.Value.AdditionalProperties.Has = new(false)
	}
	for path, item := range c.doc.Paths.Map() {
		for method, operation := range item.Operations() {
			c.unused[operation] = method + " " + path
		}
	}
	return c
}

// call takes a route whose parameter, if it has one, is written {name=value}.
func (c contract) call(route, body string) answer {
	c.t.Helper()
	template, filled := route, route
	if before, rest, found := strings.Cut(route, "{"); found {
		parameter, after, _ := strings.Cut(rest, "}")
		name, value, _ := strings.Cut(parameter, "=")
		template, filled = before+"{"+name+"}"+after, before+value+after
	}
	template, _, _ = strings.Cut(template, "?")
	method, path, _ := strings.Cut(template, " ")
	item := c.doc.Paths.Value("/api/w/{workspace}" + path)
	if outer, isOuter := strings.CutPrefix(path, "/.."); isOuter {
		item, filled = c.doc.Paths.Value(outer), method+" /api/.."+outer
	}
	operation := item.GetOperation(method)
	delete(c.unused, operation)
	got := c.request(filled, body)
	if got.status/100 != 2 {
		c.t.Fatalf("%s gave %d: %s", route, got.status, got.body)
	}
	if operation.RequestBody != nil {
		c.conforms(route, operation.RequestBody.Value.Content, body)
	}
	c.conforms(route, operation.Responses.Value("2XX").Value.Content, got.body)
	return got
}

func (c contract) conforms(route string, content openapi3.Content, body string) {
	c.t.Helper()
	media := content["application/json"]
	if media == nil {
		return
	}
	var value any
	err := json.Unmarshal([]byte(body), &value)
	if err == nil {
		err = media.Schema.Value.VisitJSON(value)
	}
	if err != nil {
		c.t.Errorf("%s: %s\n%.600v", route, body, err)
	}
}

// finish follows a request as the manual says to.
func (c contract) finish(started answer) {
	c.t.Helper()
	request := decoded[api.Accepted](started).Request
	for changes := (api.Changes{Open: true}); changes.Open; {
		changes = decoded[api.Changes](c.call(fmt.Sprintf("GET /changes?request=%s&after=%d&wait=10s", request, changes.Position), ""))
	}
}

func TestEveryRouteAnswersAsTheOpenAPIDocumentSays(t *testing.T) {
	t.Parallel()
	const rows = "-- pipeline\n-- materialize ducklake://main/rows\n-- measure total = sum(n)\n-- data_test not_null n\n-- $n (int) = 1\nSELECT $n AS n"
	c := newContract(newWorkspace(t, files{
		"f/p/rows.sql":               rows,
		"f/p/days.sql":               "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\nFROM ducklake.main.rows",
		"f/p/file.sql":               "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/file\n-- $file (s3object)\nFROM read_csv($file)",
		"f/p/hook.sql":               hookTable,
		"f/p/hook.http_trigger.yaml": "script_path: f/p/hook\nroute_path: hook\nhttp_method: post\nauthentication_method: none\n",
		"f/q/land.sql":               "-- pipeline\nCOPY (SELECT 1 AS n) TO 's3:///n.csv'",
		"f/q/load.sql":               table("load", "append", "SELECT error('no') AS n FROM 's3:///n.csv'", "s3:///n.csv"),
	}).serve())
	c.finish(c.call("POST /pipelines/run", `{"folder": "p"}`))
	c.finish(c.call("POST /pipelines/run", `{"folder": "p", "args": [{"script": "rows", "name": "n", "value": 2}]}`))
	c.finish(c.call("POST /pipelines/run", `{"folder": "q"}`))
	failed, second := c.await("load", "failed").ID, c.await("rows", "succeeded").ID
	c.finish(c.call("POST /runs/{id="+failed+"}/retry", `{}`))
	hook := c.call("POST /jobs/run/p/{path=f/p/hook}", `{"n": 1}`).body
	later := c.call("POST /jobs/run/p/{path=f/p/hook}?scheduled_in_secs=3600", `{"n": 1}`).body
	payload := "?payload=" + base64.URLEncoding.EncodeToString([]byte(`{"n": 2}`))
	draft := c.call("GET /drafts?file=f/p/rows.sql", "").body

	for line := range strings.Lines(strings.NewReplacer("FAILED", failed, "SECOND", second, "HOOK", hook, "LATER", later, "?PAYLOAD", payload, "DRAFT", strings.TrimSpace(draft)).Replace(`
		GET /../api/workspace
		GET /../healthz
		GET /../readyz
		GET /../metrics
		POST /jobs/run_wait_result/p/{path=f/p/hook} {"n": 3}
		GET /jobs/run_wait_result/p/{path=f/p/hook}?PAYLOAD
		POST /jobs/run_and_stream/p/{path=f/p/hook} {"n": 4}
		GET /jobs/run_and_stream/p/{path=f/p/hook}?PAYLOAD
		POST /uploads/p/{path=f/p/file}?name=a.csv&wait=true 1
		POST /uploads?name=b.csv 2
		GET /jobs_u/get/{id=HOOK}
		GET /jobs_u/completed/get_result/{id=SECOND}
		GET /jobs_u/completed/get_result_maybe/{id=HOOK}
		POST /deployments {"files": {"f/p/a.sql": "U0VMRUNUIDE="}, "check_only": true}
		GET /pipelines
		GET /pipelines/graph?folder=p
		GET /pipelines/map?folder=p
		GET /pipelines/problems?folder=p
		GET /pipelines/partitions?script=days
		GET /pipelines/latest?folder=q
		GET /pipelines/docs?folder=p
		POST /pipelines/status {"folder": "p"}
		POST /pipelines/verify {"folder": "p"}
		POST /pipelines/backfill {"script": "days", "start": "2026-01-01", "end": "2026-01-02", "parallel": 1}
		GET /assets?uri=ducklake://main/rows
		POST /drafts/check DRAFT
		POST /drafts/preview DRAFT
		PUT /drafts DRAFT
		GET /runs?limit=20
		GET /runs/{id=FAILED}
		GET /runs/{id=FAILED}/logs
		POST /runs/{id=FAILED}/skip
		POST /runs/skip {"script": "hook"}
		POST /pipelines/replay {"script": "load", "since": "2026-01-01T00:00:00Z"}
		POST /runs/{id=LATER}/cancel
		POST /requests/{id=LATER}/cancel
		PUT /state/{script=f/p/rows} {"page": 2}
		GET /state/{script=f%2Fp%2Frows}
		PUT /variables/{path=f/p/unit} {"value": "cm"}
		POST /query {"sql": "FROM rows"}
		GET /metrics
		POST /metrics/query {"table": "rows", "measures": ["total"]}
		GET /lakes
		GET /lakes/{name=main}/attach
		GET /lakes/snapshots?table=rows
		GET /lakes/verify
		POST /lakes/restore {"table": "rows", "before": "SECOND"}
		POST /lakes/rename {"from": "hits", "to": "old_hits"}
		POST /lakes/release {"table": "old_hits"}
		POST /lakes/maintain {}
		GET /triggers
		POST /triggers/steer {"trigger": "f/p/hook", "action": "pause"}
		GET /workers
		POST /secrets/reseal
		POST /tokens {"name": "ci", "scopes": ["read"]}
		GET /tokens
		DELETE /tokens/{name=ci}`)) {
		if words := append(strings.SplitN(strings.TrimSpace(line), " ", 3), ""); len(words) > 2 {
			c.call(words[0]+" "+words[1], words[2])
		}
	}
	for _, route := range c.unused {
		// These need a lost commit and a removed slot, whose tests call them through the contract.
		if !strings.HasSuffix(route, "/lakes/accept-loss") && !strings.HasSuffix(route, "/triggers/drop-slot") {
			t.Errorf("%s was not tried", route)
		}
	}
}
