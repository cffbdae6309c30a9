package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// site is a running API, as a sender of plain HTTP sees it.
type site struct {
	*workspace
	process *process
	// routes is the start of the workspace's own routes.
	url, routes, token string
}

// serve runs `pipeline dev`.
func (w *workspace) serve(env ...string) *site {
	w.t.Helper()
	p := w.launch(append(env, w.env...), "pipeline", "dev", "--port", "0")
	p.awaitOutput("Ctrl-C stops")
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.stdout.String())
	return &site{workspace: w, process: p, url: url, routes: url + "/api/w/default"}
}

func (f *fleet) site(token string) *site {
	return &site{workspace: f.workspace, url: "http://" + f.address, routes: "http://" + f.address + "/api/w/prod", token: token}
}

// answer has no status if the server gave none.
type answer struct {
	t      *testing.T
	status int
	body   string
	header http.Header
}

// request takes a route like "POST /runs", or one that starts at /api/. Headers are like "Name: value".
func (s *site) request(route, body string, headers ...string) answer {
	method, path, _ := strings.Cut(route, " ")
	base := s.routes
	if strings.HasPrefix(path, "/api/") {
		base = s.url
	}
	request := must(http.NewRequestWithContext(s.t.Context(), method, base+path, strings.NewReader(body)))
	if s.token != "" {
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	// A request that hangs fails its own test, and not the whole package.
	response, err := (&http.Client{Timeout: 5 * time.Minute}).Do(request)
	if err != nil {
		return answer{t: s.t, body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return answer{t: s.t, status: response.StatusCode, body: string(text), header: response.Header}
}

func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Fatalf("the status is %d, want %d: %.2000s", a.status, status, a.body)
	}
	contains(a.t, a.body, parts...)
	return a
}

func (a answer) returns(want string) answer {
	a.t.Helper()
	run{Script: "the request", Result: json.RawMessage(a.is(http.StatusOK).body)}.expectResult(a.t, want)
	return a
}

func decoded[T any](a answer) (value T) {
	a.t.Helper()
	if err := json.Unmarshal([]byte(a.is(http.StatusOK).body), &value); err != nil {
		a.t.Fatalf("%v: %s", err, a.body)
	}
	return value
}

// cell is the one value of a query as JSON, or else the error.
func (s *site) cell(sql string) string {
	a := s.request("POST /query", asJSON(api.QueryRequest{SQL: "SELECT (" + sql + ") AS cell"}))
	var result struct {
		Rows []struct{ Cell json.RawMessage }
	}
	if json.Unmarshal([]byte(a.body), &result) != nil || len(result.Rows) != 1 {
		return a.body
	}
	return strings.Trim(string(result.Rows[0].Cell), `"`)
}

func (s *site) awaitCell(sql, want string) {
	s.t.Helper()
	got := ""
	defer func() {
		if got != want {
			s.t.Logf("%s gives %s", sql, got)
		}
	}()
	testenv.Eventually(s.t, sql+" gives "+want, func() bool { got = s.cell(sql); return got == want })
}

func (s *site) awaitTrigger(path string, holds func(api.Trigger) bool) (found api.Trigger) {
	s.t.Helper()
	done := false
	defer func() {
		if !done {
			s.t.Logf("the trigger is %+v", found)
		}
	}()
	testenv.Eventually(s.t, "the trigger "+path+" is as expected", func() bool {
		for _, found = range decoded[api.Triggers](s.request("GET /triggers", "")).Triggers {
			if done = found.Path == path && holds(found); done {
				break
			}
		}
		return done
	})
	return found
}

func inState(state api.TriggerState) func(api.Trigger) bool {
	return func(t api.Trigger) bool { return t.State == state }
}

// form takes pairs of a name and a value. A name like field=file.csv makes a file.
func form(pairs ...string) (body, header string) {
	var text bytes.Buffer
	writer := multipart.NewWriter(&text)
	for i := 0; i < len(pairs); i += 2 {
		if field, file, isFile := strings.Cut(pairs[i], "="); isFile {
			fmt.Fprint(must(writer.CreateFormFile(field, file)), pairs[i+1])
		} else {
			fmt.Fprint(must(writer.CreateFormField(field)), pairs[i+1])
		}
	}
	_ = writer.Close()
	return text.String(), "Content-Type: " + writer.FormDataContentType()
}
