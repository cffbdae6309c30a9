package test

import (
	"cmp"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

var (
	simulationSeed      = flag.Uint64("simulation.seed", 1, "the seed of the first simulated pipeline")
	simulationPipelines = flag.Int("simulation.pipelines", 0, "how many pipelines to play at full length; the default is 40 in a long run")
)

// After each step of a random day, every table equals the model, or else status fails and the commands that it prints make it so.
func TestRandomDaysOnRandomPipelinesLeaveNoWrongTableFresh(t *testing.T) {
	t.Parallel()
	pipelines, steps, derived := 1, len(simulatedSteps), 2
	if testenv.Long() || *simulationPipelines > 0 {
		pipelines, steps, derived = cmp.Or(*simulationPipelines, 40), 50, 4
	}
	for seed := *simulationSeed; seed < *simulationSeed+uint64(pipelines); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			// A parallel subtest waits behind every other test, so a lone one would end the suite with a core idle.
			if pipelines > 1 {
				t.Parallel()
			}
			s := newSimulation(t, seed, derived)
			if err := s.play(s.deal(steps)); err != nil {
				t.Fatalf("%v\nafter:\n%s", err, strings.Join(s.log, "\n"))
			}
		})
	}
}

func TestTheSimulationFindsAWrongTableWhenNothingIsCompared(t *testing.T) {
	t.Parallel()
	s := newSimulation(t, *simulationSeed, 0)
	s.env = append(s.env, faults.Variable+"="+faults.NoComparison)
	if err := s.play([]string{"write from outside"}); err == nil || !strings.Contains(err.Error(), "is fresh and wrong") {
		t.Fatalf("got %v", err)
	}
}

// simulation is a workspace, and a model of all that has been put into it.
type simulation struct {
	*workspace
	random *rand.Rand
	began  time.Time
	// lake is a stock DuckDB, which reads the tables and makes the writes from outside.
	lake  *sql.DB
	nodes []*simulatedNode
	// hooks is the one of them that takes webhooks.
	hooks *simulatedNode
	// given holds the rows of the tables that are not derived. source is what the extractor reads.
	given  map[string][]simulatedRow
	source []simulatedRow
	// extractor is the name of its file, and dropped holds the files that the loader of a glob has been sent.
	extractor string
	dropped   files
	// cursorKnown says that the extractor has not run since the model was told how far it had read.
	cursorKnown bool
	lastID      int
	log         []string
}

const simulatedExtractor = `
# pipeline
import os
import wmill

def main():
    with open(os.environ["SOURCE"]) as source:
        lines = source.read().splitlines()[1:]
    for start in range(wmill.get_state() or 0, len(lines), 2):
        page = lines[start:start + 2]
        wmill.write_s3_file("s3:///pages/page.csv", "\n".join(["id,day,n", *page, ""]).encode())
        wmill.set_state(start + len(page))
`

func newSimulation(t *testing.T, seed uint64, derived int) *simulation {
	s := &simulation{
		workspace: newWorkspace(t, nil), random: rand.New(rand.NewPCG(seed, 0)), began: time.Now().UTC().Truncate(24 * time.Hour),
		given: map[string][]simulatedRow{}, extractor: "extract", dropped: files{},
	}
	// On so few rows, a second thread of DuckDB only spins, and each further slot starts an engine.
	s.env = []string{"GOMAXPROCS=1", "MILLRACE_SLOTS=2"}
	s.nodes = randomPipeline(s.random, derived)
	for _, node := range s.nodes {
		if s.save(node); node.kind == "hooks" {
			s.hooks = node
		}
	}
	s.write(files{"f/p/extract.py": strings.Replace(simulatedExtractor, `os.environ["SOURCE"]`, strconv.Quote(s.path("source.csv")), 1)})
	s.extendSource()
	s.dropFile()
	s.editRates()
	s.sendLatest()
	s.given["facts"] = s.newRows(6)
	s.ok("query", "--write", "CREATE TABLE facts (id INT, day TIMESTAMP, n INT); "+
		"CREATE TABLE payments AS FROM facts; CREATE TABLE labels AS FROM facts; CREATE TABLE hooks AS FROM facts; INSERT INTO facts "+s.values(s.given["facts"]))
	s.lake = stockLake(t, strings.Replace(s.ok("ducklake", "attach"), ", READ_ONLY", "", 1))
	t.Cleanup(func() { s.lake.Close() })
	// Otherwise each scan of the catalog opens its file again, and parses its whole schema.
	s.change("SET sqlite_disable_multithreaded_scans = true; SET parquet_metadata_cache = true")
	for _, fact := range s.given["facts"][:3] {
		s.replace("payments", simulatedRow{id: fact.id, n: 1})
		s.replace("labels", simulatedRow{id: fact.n, n: 1})
	}
	s.run()
	for _, node := range s.nodes {
		s.backfillDays(node)
	}
	return s
}

func (s *simulation) save(node *simulatedNode) {
	s.write(files{"f/p/" + node.file + ".sql": node.script()})
}

func (s *simulation) backfillDays(node *simulatedNode, flags ...string) {
	if node.isPartitioned() {
		s.command(append([]string{"pipeline", "backfill", "f/p/" + node.file, "--start", s.date(simulatedDays - 1), "--end", s.date(0)}, flags...)...).expectExit(0)
	}
}

func (s *simulation) note(format string, args ...any) {
	s.log = append(s.log, fmt.Sprintf(format, args...))
}

func (s *simulation) command(args ...string) *process {
	s.note("  millrace %s", strings.Join(args, " "))
	s.cursorKnown = false
	return s.start(args...)
}

// try runs a command that may be refused.
func (s *simulation) try(args ...string) bool {
	p := s.command(args...)
	if !p.succeeded() {
		s.note("    %.600s", p.stderr.String())
	} else if len(args) == 3 && args[1] == "run" {
		s.given["events"] = s.source
	}
	return p.succeeded()
}

// deal shuffles the kinds of step as a deck, so that even a short play has each.
func (s *simulation) deal(count int) (names []string) {
	for len(names) < count {
		deck := slices.Sorted(maps.Keys(simulatedSteps))
		s.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		names = append(names, deck...)
	}
	return names[:count]
}

func (s *simulation) play(steps []string) error {
	for _, name := range steps {
		s.note("%s", name)
		simulatedSteps[name](s)
		if s.random.IntN(4) == 0 {
			s.try("pipeline", "run", "p")
		}
		if err := s.settle(); err != nil {
			return err
		}
	}
	return nil
}

// settle runs the first command that status prints, until it prints none. All along, a table that is
// fresh, and whose inputs are, must equal the model.
func (s *simulation) settle() error {
	for range 2 * len(s.nodes) {
		failing, excused := s.outOfDate(), map[string]bool{}
		for _, entry := range failing {
			s.note("    %s is %s: %s", entry.Script, entry.State, strings.Join(entry.Reasons, "; "))
			if entry.Asset != nil {
				excused[strings.TrimPrefix(entry.Asset.Path, "main/")] = true
			}
		}
		if err := s.compare(excused); err != nil || len(failing) == 0 {
			return err
		}
		if !strings.HasPrefix(failing[0].Fix, "millrace ") || !s.try(strings.Fields(failing[0].Fix)[1:]...) {
			return fmt.Errorf("the fix for %s, %q, does not run", failing[0].Script, failing[0].Fix)
		}
	}
	return errors.New("the printed commands never make status pass")
}

// compare reads the lake with a stock DuckDB.
func (s *simulation) compare(excused map[string]bool) error {
	// The extractor's source has no version, so its table owes only the rows up to its cursor.
	if len(s.given["events"]) < len(s.source) && !s.cursorKnown {
		cursor, _ := strconv.Atoi(s.ok("state", "get", "f/p/"+s.extractor))
		s.given["events"] = s.source[:cursor]
	}
	s.cursorKnown = true
	tables := maps.Clone(s.given)
	var fresh []*simulatedNode
	var queries []string
	for _, node := range s.nodes {
		tables[node.table] = node.rows(tables)
		if excused[node.table] = excused[node.table] || slices.ContainsFunc(node.inputs, func(input string) bool { return excused[input] }); !excused[node.table] {
			fresh = append(fresh, node)
			queries = append(queries, "(SELECT coalesce(string_agg(line, ' ' ORDER BY line), '') FROM (SELECT concat_ws(',', id, day::DATE, n) AS line FROM "+node.table+"))")
		}
	}
	var all string
	if err := s.lake.QueryRow("SELECT array_to_string([" + strings.Join(queries, ", ") + "], '|')").Scan(&all); err != nil {
		return fmt.Errorf("a fresh table cannot be read: %w", err)
	}
	for i, node := range fresh {
		got, want := strings.Split(all, "|")[i], strings.Join(slices.Sorted(slices.Values(s.lines(tables[node.table]))), " ")
		if got != want {
			return fmt.Errorf("%s is fresh and wrong\n got %s\nwant %s\n%s", node.table, got, want, node.script())
		}
	}
	return nil
}

func (s *simulation) date(day int) string { return s.began.AddDate(0, 0, -day).Format(time.DateOnly) }

func (s *simulation) lines(rows []simulatedRow) (lines []string) {
	for _, r := range rows {
		lines = append(lines, fmt.Sprintf("%d,%s,%d", r.id, s.date(r.day), r.n))
	}
	return lines
}

func (s *simulation) csv(rows []simulatedRow) string {
	return "id,day,n\n" + strings.Join(s.lines(rows), "\n") + "\n"
}

func (s *simulation) values(rows []simulatedRow) string {
	var values []string
	for _, r := range rows {
		values = append(values, fmt.Sprintf("(%d, TIMESTAMP '%s', %d)", r.id, s.date(r.day), r.n))
	}
	return "VALUES " + strings.Join(values, ", ")
}

func (s *simulation) newRows(count int) (rows []simulatedRow) {
	for range count {
		s.lastID++
		rows = append(rows, simulatedRow{s.lastID, s.random.IntN(simulatedDays), s.random.IntN(100)})
	}
	return rows
}
