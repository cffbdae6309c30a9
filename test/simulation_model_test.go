package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// simulatedRow is a row of every table of the simulation. day counts back from the day on which it began.
type simulatedRow struct{ id, day, n int }

// simulatedDays is how many days hold rows.
const simulatedDays = 3

// simulatedNode is a script of the simulation, with what it should give. Nothing in the model asks Millrace.
type simulatedNode struct {
	// table is the name of its table, and file that of its script, which a rename changes.
	table, file string
	kind        string
	inputs      []string
	// constant is what an edit changes, and variant picks among the spellings of a kind.
	constant, variant int
}

// The kinds of node that read other tables.
var derivedKinds = []string{"filter", "union", "lookup", "sum", "daily", "joined"}

var dayFilters = []string{
	"wm_partition(day) = {partition}",
	"day::DATE = {partition}",
	"day >= {partition}::DATE AND day < {partition}::DATE + INTERVAL 1 DAY",
}

// joinsOfADay add to each row of a day the rows of another table that have its id. They take the two tables, the constant and the filter.
var joinsOfADay = []string{
	"SELECT id, day, (n + %[3]d + coalesce(more, 0))::INT AS n FROM %[1]s a LEFT JOIN (SELECT id, sum(n) AS more FROM %[2]s GROUP BY id) b USING (id) WHERE %[4]s",
	"WITH a AS (FROM %[1]s WHERE %[4]s), b AS (SELECT id, sum(n) AS more FROM %[2]s GROUP BY id) SELECT a.id, day, (n + %[3]d + coalesce(more, 0))::INT AS n FROM a LEFT JOIN b ON a.id = b.id",
	"SELECT id, day, (n + %[3]d + (SELECT coalesce(sum(b.n), 0) FROM (SELECT id, n FROM %[2]s) b WHERE b.id = a.id))::INT AS n FROM %[1]s a WHERE %[4]s",
}

// randomPipeline has one node for each way in, and some that are derived from those and from each other.
func randomPipeline(random *rand.Rand, derived int) (nodes []*simulatedNode) {
	tables := []string{"facts"}
	add := func(table, kind string, inputs ...string) {
		nodes = append(nodes, &simulatedNode{table: table, file: table, kind: kind, inputs: inputs, constant: random.IntN(5), variant: random.IntN(6)})
		tables = append(tables, table)
	}
	for _, loader := range []string{"events", "drops", "rates", "latest", "hooks"} {
		add(loader, loader)
	}
	add("newer", "newer", "events")
	// A fact has at most one payment, and its n is the id of its label.
	add("paid", "joined", "facts", "payments")
	add("labelled", "labelled", "facts", "labels")
	for i := range derived {
		add(fmt.Sprint("t", i), derivedKinds[random.IntN(len(derivedKinds))], tables[random.IntN(len(tables))], tables[random.IntN(len(tables))])
	}
	for _, node := range nodes {
		if !slices.Contains([]string{"union", "lookup", "joined", "labelled"}, node.kind) {
			node.inputs = node.inputs[:min(1, len(node.inputs))]
		}
	}
	return nodes
}

func (n *simulatedNode) isDerived() bool {
	return slices.Contains(derivedKinds, n.kind) || n.isPartitioned()
}

func (n *simulatedNode) isPartitioned() bool {
	return n.kind == "daily" || n.kind == "joined" || n.kind == "labelled"
}

func (n *simulatedNode) script() string {
	const typed = "SELECT id::INT AS id, day::TIMESTAMP AS day, n::INT AS n FROM "
	input := func(i int) string { return "ducklake.main." + n.inputs[i] }
	switch n.kind {
	case "events":
		return table(n.table, "append", typed+"read_csv('s3:///pages/page.csv')", "s3:///pages/page.csv")
	case "drops":
		return table(n.table, "append", typed+"read_csv('s3:///in/*.csv')", "s3:///in/*.csv")
	case "rates":
		return table(n.table, "", typed+"read_csv('s3:///rates.csv')")
	case "latest":
		return table(n.table, "key=id", typed+"read_csv('s3:///latest.csv')", "s3:///latest.csv")
	case "hooks":
		return "-- on webhook\n" + table(n.table, "append", "-- $id (integer)\n-- $day (varchar)\n-- $n (integer)\n"+typed+"(SELECT $id AS id, $day AS day, $n AS n)")
	case "newer":
		return table(n.table, "append", fmt.Sprintf("SELECT id, day, n FROM %s WHERE id > (SELECT coalesce(max(id), -1) FROM ducklake.main.%s)", input(0), n.table))
	case "filter":
		return table(n.table, "", fmt.Sprintf("SELECT id, day, n + %d AS n FROM %s WHERE id %% 3 <> 0", n.constant, input(0)))
	case "union":
		return table(n.table, "", fmt.Sprintf("SELECT id, day, n + %d AS n FROM %s UNION ALL SELECT id, day, n FROM %s", n.constant, input(0), input(1)))
	case "lookup":
		// Half of these follow only their first input.
		return table(n.table, "", fmt.Sprintf("SELECT id, day, (n + %d + (SELECT coalesce(sum(n), 0) %% 7 FROM %s))::INT AS n FROM %s", n.constant, input(1), input(0)), n.inputs[:n.variant%2]...)
	case "sum":
		return table(n.table, "", fmt.Sprintf("SELECT min(id) AS id, day, (sum(n) + %d)::INT AS n FROM %s GROUP BY day", n.constant, input(0)))
	}
	filter := dayFilters[n.variant%len(dayFilters)]
	query := fmt.Sprintf("SELECT min(id) AS id, day, (sum(n) + %d)::INT AS n FROM %s WHERE %s GROUP BY day", n.constant, input(0), filter)
	switch n.kind {
	case "joined":
		query = fmt.Sprintf(joinsOfADay[n.variant/2], input(0), input(1), n.constant, filter)
	case "labelled":
		query = fmt.Sprintf("SELECT a.id, day, a.n + %d + coalesce(more, 0) AS n FROM %s a LEFT JOIN (SELECT id, n AS more FROM %s) b ON b.id = a.n WHERE %s", n.constant, input(0), input(1), filter)
	}
	return table(n.table, "", "-- partitioned daily"+strings.Repeat(" deletes=apply", n.variant%2)+"\n"+query)
}

// rows gives the node's table from those before it.
func (n *simulatedNode) rows(tables map[string][]simulatedRow) (rows []simulatedRow) {
	if len(n.inputs) == 0 {
		return tables[n.table]
	}
	add, from := n.constant, tables[n.inputs[0]]
	switch n.kind {
	case "newer":
		return from
	case "filter":
		from = slices.DeleteFunc(slices.Clone(from), func(r simulatedRow) bool { return r.id%3 == 0 })
	case "union":
		rows = slices.Clone(tables[n.inputs[1]])
	case "lookup":
		total := 0
		for _, r := range tables[n.inputs[1]] {
			total += r.n
		}
		add += total % 7
	case "joined", "labelled":
		from = slices.Clone(from)
		for i, r := range from {
			for _, other := range tables[n.inputs[1]] {
				if n.kind == "joined" && other.id == r.id || n.kind == "labelled" && other.id == r.n {
					from[i].n += other.n
				}
			}
		}
	default:
		from = sumByDay(from)
	}
	for _, r := range from {
		rows = append(rows, simulatedRow{r.id, r.day, r.n + add})
	}
	return rows
}

func sumByDay(rows []simulatedRow) (sums []simulatedRow) {
	for _, r := range rows {
		if i := slices.IndexFunc(sums, func(sum simulatedRow) bool { return sum.day == r.day }); i >= 0 {
			sums[i] = simulatedRow{min(sums[i].id, r.id), r.day, sums[i].n + r.n}
		} else {
			sums = append(sums, r)
		}
	}
	return sums
}
