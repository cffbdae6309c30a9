// Package logicalplan reads DuckDB's plan of a query, and finds which of the query's rows a change to a table can reach.
//
// It answers with keys: some of the query's columns, and the values that they have in every row that the change adds or
// removes. The query's own text then computes the rows with those values again, so too many keys only cost time.
package logicalplan

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/syntax"
)

// Serialize is the query that gives the plan of its one parameter. Binding has expanded the views, macros and stars in it.
const Serialize = "SELECT CAST(json_serialize_plan(CAST(? AS VARCHAR), optimize := false) AS VARCHAR)"

// Plan is a query that gives the same rows whenever its inputs are the same.
type Plan struct {
	// Hash changes with anything that decides the rows but the inputs' own: a view, a macro, a variable or a column's type.
	Hash string
	// Types are those of the query's columns. One that cannot be a key is empty.
	Types []string
	// Groups says that some row is computed from several of one input.
	Groups bool
	Inputs []*Input
}

// Input is a table that the query reads.
type Input struct {
	Database, Schema, Name string
	// Snapshot is the one in which a lake's table is read.
	Snapshot int64
	// Columns are those that are read, of AllColumns. A type is empty if it holds others.
	Columns    []catalog.Column
	AllColumns []string
	// ChangedRows and AllRows are the names by which a query of keys reads those columns. The caller
	// defines them: the rows that were added or removed, and those together with the present ones.
	ChangedRows, AllRows string
	// Keys has an entry for each place at which the table is read.
	Keys []Keys
	// Obstacle, if set, says why its changes may reach any row.
	Obstacle string
	// Sources holds, by their positions, the query's columns by which the table's rows can be narrowed beforehand.
	Sources map[int]Source
}

// Keys is a query that selects, as KeyName of their positions, some columns of the rows that a change reaches.
type Keys struct {
	Query     string
	Positions []int
}

// KeyName names a column of a query of keys.
func KeyName(position int) string { return fmt.Sprint("key", position) }

var (
	// incidental is what differs between two plans of one query.
	incidental = regexp.MustCompile(`"snapshot":\{[^}]*\}|"query_location":\d+`)
	collation  = regexp.MustCompile(`"collation":"[^"]`)
	function   = regexp.MustCompile(`"name":"(\w+)","arguments":\[(\{"id":"[^"]*","type_info":null\}\])?`)
)

// Unstable are the functions that can give another value for the same arguments. DuckDB calls the last four consistent.
var Unstable = []string{
	"current_connection_id", "current_database", "current_date", "current_query", "current_query_id", "current_schema", "current_schemas",
	"current_transaction_id", "currval", "gen_random_uuid", "get_current_time", "get_current_timestamp", "in_search_path", "nextval", "now", "random",
	"setseed", "sleep_ms", "stats", "today", "transaction_timestamp", "txid_current", "uuid", "uuidv4", "uuidv7", "write_log",
	"current_localtime", "current_localtimestamp", "current_setting", "vector_type",
}

// Parse reads the answer to Serialize. Its error says why the query can only be computed whole.
func Parse(serialized string) (*Plan, error) {
	var parsed struct {
		Plans   []syntax.Tree
		Message string `json:"error_message"`
	}
	decoder := json.NewDecoder(strings.NewReader(serialized))
	decoder.UseNumber()
	if err := decoder.Decode(&parsed); err != nil || len(parsed.Plans) != 1 {
		return nil, errors.New("DuckDB gives no plan of its query")
	}
	if collation.MatchString(serialized) {
		return nil, errors.New("it compares text by a collation")
	}
	for _, call := range function.FindAllStringSubmatch(serialized, -1) {
		// With one argument, age counts from today.
		if slices.Contains(Unstable, call[1]) || call[1] == "age" && call[2] != "" {
			return nil, fmt.Errorf("it calls %s(), which may give another value in each run", call[1])
		}
	}
	p := &Plan{Hash: fmt.Sprintf("%.16x", sha256.Sum256([]byte(incidental.ReplaceAllString(serialized, ""))))}
	var roots [2]output
	for i, lookups := range []bool{false, true} {
		w := &walker{plan: p, lookups: lookups, ctes: map[int]syntax.Tree{}}
		if roots[i] = w.walk(parsed.Plans[0]); w.err != nil {
			return nil, w.err
		}
	}
	for _, c := range roots[0].columns {
		p.Types = append(p.Types, c.sqlType)
	}
	p.findKeys(roots[0], roots[1])
	if len(p.Inputs) == 0 {
		return nil, errors.New("it reads no table")
	} else if !slices.ContainsFunc(p.Inputs, func(in *Input) bool { return in.Obstacle == "" }) {
		return nil, errors.New(p.Inputs[0].Obstacle)
	}
	return p, nil
}

// findKeys joins the changed rows to other tables only where that gives keys which they lack, since it reads those tables.
func (p *Plan) findKeys(direct, joined output) {
	for i, change := range direct.changes {
		in := change.input
		keys := direct.keysOf(change)
		if in.Sources = nil; len(in.Keys) == 0 {
			in.Sources = direct.sourcesOf(change)
		}
		if more := joined.keysOf(joined.changes[i]); len(more.Positions) > len(keys.Positions) && (change.partial || len(keys.Positions) == 0) {
			keys = more
		}
		if in.Keys = append(in.Keys, keys); len(keys.Positions) > 0 || in.Obstacle != "" {
			continue
		}
		switch in.Obstacle = joined.changes[i].obstacle; {
		case in.Obstacle != "":
		case joined.changes[i].grouped:
			in.Obstacle = "it selects no column by which it groups or partitions, or only a list, a struct or an enum"
		default:
			in.Obstacle = "none of its columns tells which rows a change reaches"
		}
	}
	for _, in := range p.Inputs {
		maps.DeleteFunc(in.Sources, func(position int, _ Source) bool { return p.Types[position] == "" })
	}
}

func (o output) keysOf(change relation) (keys Keys) {
	var selected []string
	for position, c := range o.columns {
		if v, known := change.known[c.name]; known && !v.constant && c.sqlType != "" {
			selected, keys.Positions = append(selected, v.sql+" AS "+KeyName(position)), append(keys.Positions, position)
		}
	}
	keys.Query = fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(selected, ", "), change.query)
	return keys
}

func (o output) sourcesOf(change relation) map[int]Source {
	sources := map[int]Source{}
	for position, c := range o.columns {
		if v := change.known[c.name]; v.source.Column != "" {
			sources[position] = v.source
		}
	}
	return sources
}
