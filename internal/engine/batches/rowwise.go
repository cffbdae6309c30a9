package batches

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

// Dependence is how a query's rows depend on the records in trigger_events.
type Dependence int

const (
	// constant rows come from no record.
	constant Dependence = iota
	// OneRowEach says that each record gives at most one row, and that the rows have the records' order.
	OneRowEach
	// RowsOfEach says that each row comes from one record, whatever the others hold.
	RowsOfEach
	// Unproven is the rest: records that are read together may give other rows than they do one at a time.
	Unproven
)

var (
	// rowFunctions are the table functions whose rows come from their arguments alone.
	rowFunctions = []string{"unnest", "json_each", "json_tree", "range", "generate_series"}
	// randomFunctions must be called for each record. A value that is drawn once would be shared by all of them.
	randomFunctions = []string{"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval"}
)

// Judge reads what json_serialize_plan gives, unoptimized, for a query of records that Define has copied.
// written are the names of the tables that the rows go to. The error is DuckDB's, if it gave no plan.
func Judge(serialized string, written ...string) (Dependence, error) {
	var parsed struct {
		Plans   []syntax.Tree
		Message string `json:"error_message"`
	}
	if err := json.Unmarshal([]byte(serialized), &parsed); err != nil || len(parsed.Plans) != 1 {
		return Unproven, fmt.Errorf("the query has no one plan: %s", parsed.Message)
	}
	if found := (judge{written: written, ctes: map[any]Dependence{}}).operator(parsed.Plans[0]); found != constant {
		return found, nil
	}
	return Unproven, nil
}

type judge struct {
	written []string
	// ctes are by their table index.
	ctes map[any]Dependence
}

func (j judge) operator(op syntax.Tree) Dependence {
	kind, children := strings.TrimPrefix(op.Text("type"), "LOGICAL_"), op.Parts("children")
	switch {
	case kind == "MATERIALIZED_CTE" && len(children) == 2:
		j.ctes[op["table_index"]] = j.operator(children[0])
		return j.operator(children[1])
	case kind == "CTE_REF":
		return j.ctes[op["cte_index"]] // A recursive one's is that of its operator, which is constant or unproven.
	case kind == "SAMPLE":
		return Unproven
	case kind == "GET" && !slices.Contains(rowFunctions, op.Text("name")):
		return j.scan(op)
	}
	inputs, most := make([]Dependence, len(children)), constant
	for i, child := range children {
		inputs[i] = j.operator(child)
		most = max(most, inputs[i])
	}
	switch {
	case most == constant && drawsAtRandom(op):
		return Unproven
	case most == constant, most == Unproven, kind == "PROJECTION", kind == "FILTER":
		return most
	case kind == "UNNEST", kind == "GET", kind == "ORDER_BY", kind == "UNION" && op["setop_all"] == true && !slices.Contains(inputs, constant):
		return RowsOfEach
	case len(inputs) == 2 && slices.Contains(inputs, constant) && joinsEachRow(kind, op.Text("join_type"), inputs[1] == constant):
		return RowsOfEach
	}
	return Unproven
}

// scan knows the records and the lakes' tables. The types of a file's columns may be guessed from their values.
func (j judge) scan(op syntax.Tree) Dependence {
	source := op.Part("function_data")
	isWritten := func(table string) bool { return strings.EqualFold(table, source.Text("table_name")) }
	switch {
	case op.Text("name") == "seq_scan" && source.Text("table") == recordsTable:
		return OneRowEach
	case op.Text("name") == "ducklake_scan" && !slices.ContainsFunc(j.written, isWritten):
		return constant
	}
	return Unproven
}

// joinsEachRow reports whether a join's rows each come from one row of the side that has the records.
func joinsEachRow(kind, joinType string, onLeft bool) bool {
	switch kind {
	case "CROSS_PRODUCT":
		return true
	case "ASOF_JOIN", "DELIM_JOIN":
		if !onLeft {
			return false
		}
	case "COMPARISON_JOIN", "ANY_JOIN":
	default:
		return false
	}
	return joinType == "INNER" || onLeft && slices.Contains([]string{"LEFT", "SEMI", "ANTI", "MARK", "SINGLE"}, joinType) || !onLeft && joinType == "RIGHT"
}

func drawsAtRandom(part any) bool {
	switch part := part.(type) {
	case syntax.Tree:
		return drawsAtRandom(map[string]any(part))
	case []any:
		return slices.ContainsFunc(part, drawsAtRandom)
	case map[string]any:
		for _, inner := range part {
			if drawsAtRandom(inner) {
				return true
			}
		}
		return part["type"] == "BOUND_FUNCTION" && slices.Contains(randomFunctions, syntax.Tree(part).Text("name"))
	}
	return false
}
