package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// table is a managed node that writes the table of the given name, after the tables in on.
func table(name, options, query string, on ...string) string {
	text := "-- pipeline\n"
	for _, input := range on {
		if !strings.Contains(input, "://") {
			input = "ducklake://main/" + input
		}
		text += "-- on " + input + "\n"
	}
	return text + fmt.Sprintf("-- materialize ducklake://main/%s %s\n%s\n", name, options, query)
}

const (
	landed = "s3:///landing/events.jsonl"
	// pagedExtractor lands one page of five rows for each checkpoint, up to the page that it is given.
	pagedExtractor = `
# pipeline
import json
import wmill

def main(pages: int = 1):
    page = wmill.get_state() or 0
    while page < pages:
        rows = [json.dumps({"id": page * 5 + i}) for i in range(5)]
        wmill.write_s3_file("s3:///landing/events.jsonl", "\n".join(rows).encode())
        page += 1
        wmill.set_state(page)
`
)

// ingestion is an extractor, an append loader and a total.
func ingestion(extractor string) files {
	return files{
		"f/p/extract.py": extractor,
		"f/p/events.sql": table("events", "append", "SELECT id FROM read_json_auto('"+landed+"')", landed),
		"f/p/total.sql":  table("total", "", "SELECT count(*) AS n, count(DISTINCT id) AS ids FROM ducklake.main.events", "events"),
	}
}

func schedule(script, cron string) string {
	return fmt.Sprintf("schedule: %q\ntimezone: UTC\nscript_path: %s\nis_flow: false\nenabled: true\n", cron, script)
}

// source is a REST API of numbered readings, paged with a Link header.
type source struct {
	*httptest.Server
	count atomic.Int64
}

func newSource(t *testing.T, count int64) *source {
	s := &source{}
	s.count.Store(count)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		const size = 10
		page, _ := strconv.ParseInt(r.URL.Query().Get("page"), 10, 64)
		rows := []map[string]any{}
		for id := page*size + 1; id <= min(page*size+size, s.count.Load()); id++ {
			rows = append(rows, map[string]any{"id": id, "gauge": fmt.Sprint("g", id%3)})
		}
		if (page+1)*size < s.count.Load() {
			w.Header().Set("Link", fmt.Sprintf(`<http://%s/readings?page=%d>; rel="next"`, r.Host, page+1))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(rows)
	}))
	t.Cleanup(s.Close)
	return s
}

// gate holds a script at a known point: its request is answered only once the test opens the gate.
type gate struct {
	*httptest.Server
	arrivals atomic.Int64
	opened   chan struct{}
}

func newGate(t *testing.T) *gate {
	g := &gate{opened: make(chan struct{})}
	g.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		g.arrivals.Add(1)
		select {
		case <-g.opened:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(func() { g.CloseClientConnections(); g.Close() })
	return g
}

// python is a statement that waits at the gate.
func (g *gate) python() string {
	return fmt.Sprintf("__import__('urllib.request').request.urlopen(%q).read()", g.URL)
}

func (g *gate) await(t *testing.T, arrivals int64) {
	t.Helper()
	testenv.Eventually(t, "a script reaches the gate", func() bool { return g.arrivals.Load() >= arrivals })
}

func (g *gate) open() { close(g.opened) }
