package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"
)

// simulatedSteps are what can happen to a pipeline.
var simulatedSteps = map[string]func(*simulation){
	"extract new rows":   func(s *simulation) { s.extendSource(); s.try("pipeline", "run", "p") },
	"write by hand":      func(s *simulation) { s.command("query", "--write", s.changeFacts()).expectExit(0) },
	"write from outside": func(s *simulation) { s.change(s.changeFacts()) },
	"pay late":           (*simulation).pay,
	"change a dimension": (*simulation).changeLabels,
	"send webhooks":      (*simulation).sendWebhooks,
	"overwrite a table":  (*simulation).overwrite,
	"drop a file":        (*simulation).dropFile,
	"edit files":         func(s *simulation) { s.editRates(); s.sendLatest() },
	"copy files again":   func(s *simulation) { s.store(s.dropped) },
	"edit a script":      (*simulation).edit,
	"rename a script":    (*simulation).rename,
	"remove a script":    (*simulation).removeForAWhile,
	"refresh":            (*simulation).refresh,
	"restore":            (*simulation).restore,
	"maintain":           func(s *simulation) { s.changeAnything(); s.command("ducklake", "maintain").expectExit(0) },
	"kill":               (*simulation).kill,
}

func (s *simulation) pick(fits func(*simulatedNode) bool) *simulatedNode {
	nodes := slices.DeleteFunc(slices.Clone(s.nodes), func(n *simulatedNode) bool { return !fits(n) })
	node := nodes[s.random.IntN(len(nodes))]
	s.note("  %s, a %s of %v", node.file, node.kind, node.inputs)
	return node
}

func anyNode(*simulatedNode) bool { return true }

func (s *simulation) extendSource() {
	s.source = append(s.source, s.newRows(1+s.random.IntN(4))...)
	s.write(files{"source.csv": s.csv(s.source)})
}

func (s *simulation) dropFile() {
	rows := s.newRows(2)
	name := fmt.Sprintf("in/%d.csv", rows[0].id)
	s.given["drops"], s.dropped[name] = append(s.given["drops"], rows...), s.csv(rows)
	s.store(files{name: s.dropped[name]})
}

func (s *simulation) editRates() {
	s.given["rates"] = s.newRows(3)
	s.store(files{"rates.csv": s.csv(s.given["rates"])})
}

// sendLatest sends a new key, and a new row for a known one.
func (s *simulation) sendLatest() {
	known, rows := slices.Clone(s.given["latest"]), s.newRows(2)
	if len(known) > 0 {
		i := s.random.IntN(len(known))
		rows[0].id = known[i].id
		known = slices.Delete(known, i, i+1)
	}
	s.given["latest"] = append(known, rows...)
	s.store(files{"latest.csv": s.csv(rows)})
}

// changeFacts changes the model, and gives the SQL that does the same: a late row, a row that moves to another day, or one that goes.
func (s *simulation) changeFacts() (statement string) {
	facts, row := slices.Clone(s.given["facts"]), s.newRows(1)[0]
	switch i, choice := s.random.IntN(len(facts)), s.random.IntN(3); {
	case choice == 0 || len(facts) < 3:
		facts, statement = append(facts, row), "INSERT INTO facts "+s.values([]simulatedRow{row})
	case choice == 1:
		facts[i].day, facts[i].n = row.day, facts[i].n+1+row.n
		statement = fmt.Sprintf("UPDATE facts SET day = '%s', n = %d WHERE id = %d", s.date(row.day), facts[i].n, facts[i].id)
	default:
		statement = fmt.Sprint("DELETE FROM facts WHERE id = ", facts[i].id)
		facts = slices.Delete(facts, i, i+1)
	}
	s.given["facts"] = facts
	s.note("  %s", statement)
	return statement
}

// change writes as another program would.
func (s *simulation) change(statements string) {
	noError(s.t, errOf(s.lake.Exec(statements)))
}

// replace gives a table a row in the place of any with its id, and reports whether there was one.
func (s *simulation) replace(table string, row simulatedRow) bool {
	others := slices.DeleteFunc(slices.Clone(s.given[table]), func(r simulatedRow) bool { return r.id == row.id })
	existed := len(others) < len(s.given[table])
	statement := "INSERT INTO " + table + " " + s.values([]simulatedRow{row})
	if existed {
		statement = fmt.Sprintf("UPDATE %s SET n = %d WHERE id = %d", table, row.n, row.id)
	}
	s.given[table] = append(others, row)
	s.note("  %s", statement)
	s.change(statement)
	return existed
}

func (s *simulation) anyFact() simulatedRow {
	return s.given["facts"][s.random.IntN(len(s.given["facts"]))]
}

// pay adds or corrects the one payment of a fact.
func (s *simulation) pay() {
	s.replace("payments", simulatedRow{id: s.anyFact().id, n: 1 + s.random.IntN(100)})
}

// changeLabels adds a label that comes late, or changes one. Past partitions keep the old one until they are forced to run.
func (s *simulation) changeLabels() {
	if s.replace("labels", simulatedRow{id: s.anyFact().n, n: 1 + s.random.IntN(100)}) {
		s.backfillDays(s.pick(func(n *simulatedNode) bool { return n.kind == "labelled" }), "--force")
	}
}

// sendWebhooks kills the server once it has accepted some, and may rename their script while they wait.
func (s *simulation) sendWebhooks() {
	dev := s.serve()
	for _, row := range s.newRows(1 + s.random.IntN(3)) {
		body := fmt.Sprintf(`{"id": %d, "day": %q, "n": %d}`, row.id, s.date(row.day), row.n)
		s.note("  POST %s", body)
		dev.request("POST /jobs/run/p/f/p/"+s.hooks.file, body).is(http.StatusCreated)
		s.given["hooks"] = append(s.given["hooks"], row)
	}
	dev.process.kill()
	if s.cursorKnown = false; s.random.IntN(2) == 0 {
		s.renameFile(&s.hooks.file, ".sql")
	}
}

func (s *simulation) changeAnything() {
	s.extendSource()
	s.dropFile()
	s.editRates()
	s.change(s.changeFacts())
}

func (s *simulation) overwrite() {
	s.change("UPDATE " + s.pick((*simulatedNode).isDerived).table + " SET n = n + 1 WHERE id % 2 = 0")
}

func (s *simulation) edit() {
	node := s.pick((*simulatedNode).isDerived)
	node.constant, node.variant = node.constant+1, s.random.IntN(6)
	s.save(node)
}

// rename moves a script while its inputs change.
func (s *simulation) rename() {
	s.changeAnything()
	if s.random.IntN(4) > 0 {
		s.renameFile(&s.pick(anyNode).file, ".sql")
	} else {
		s.renameFile(&s.extractor, ".py")
	}
}

func (s *simulation) renameFile(file *string, extension string) {
	s.note("  rename %s", *file)
	noError(s.t, os.Rename(s.path("f/p/"+*file+extension), s.path("f/p/"+*file+"x"+extension)))
	*file += "x"
}

// removeForAWhile runs the pipeline without one of its scripts, as an older checkout would.
func (s *simulation) removeForAWhile() {
	node := s.pick(anyNode)
	noError(s.t, os.Remove(s.path("f/p/"+node.file+".sql")))
	s.changeAnything()
	s.try("pipeline", "run", "p", "--allow-orphans")
	s.save(node)
}

// refresh may be refused, and must then lose nothing.
func (s *simulation) refresh() {
	from := s.extractor
	if s.extendSource(); s.random.IntN(2) == 0 {
		from = s.pick(anyNode).file
	}
	s.try("pipeline", "run", "p", "--full-refresh", "--from", "f/p/"+from)
}

// restore undoes one of a table's runs. That discards a loader's later inputs, which a replay brings back.
func (s *simulation) restore() {
	node := s.pick(func(n *simulatedNode) bool { return n.isDerived() || n.kind == "rates" || n.kind == "events" })
	var snapshots []struct{ Run string }
	noError(s.t, json.Unmarshal([]byte(s.ok("ducklake", "snapshots", node.table, "--json")), &snapshots))
	if len(snapshots) < 2 {
		return
	}
	if run := snapshots[s.random.IntN(len(snapshots)-1)].Run; run != "" && s.try("ducklake", "restore", node.table, "--before", run) && node.kind == "events" {
		// If the restore undid a full refresh, the replay is refused, and names these flags.
		if replay := []string{"pipeline", "replay", "f/p/" + node.file, "--since", "1970-01-01"}; !s.try(replay...) {
			s.command(append(replay, "--full-refresh", "--force")...).expectExit(0)
		}
	}
}

func (s *simulation) kill() {
	s.changeAnything()
	p := s.command("pipeline", "run", "p")
	select {
	case <-p.exited:
	case <-time.After(time.Duration(s.random.IntN(2500)) * time.Millisecond):
	}
	p.kill()
}
