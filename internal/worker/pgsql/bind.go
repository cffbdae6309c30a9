package pgsql

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// declaredTypes are the names that the clients and authors use. Any other is left for the server to infer.
var declaredTypes = map[string]uint32{
	"text": pgtype.TextOID, "varchar": pgtype.TextOID, "boolean": pgtype.BoolOID, "bool": pgtype.BoolOID,
	"bigint": pgtype.Int8OID, "int8": pgtype.Int8OID, "int": pgtype.Int4OID, "integer": pgtype.Int4OID,
	"float8": pgtype.Float8OID, "float": pgtype.Float8OID, "double precision": pgtype.Float8OID, "numeric": pgtype.NumericOID,
	"json": pgtype.JSONOID, "jsonb": pgtype.JSONBOID, "uuid": pgtype.UUIDOID,
	"date": pgtype.DateOID, "timestamp": pgtype.TimestampOID, "timestamptz": pgtype.TimestamptzOID,
	"text[]": pgtype.TextArrayOID, "bigint[]": pgtype.Int8ArrayOID, "boolean[]": pgtype.BoolArrayOID,
	"double precision[]": pgtype.Float8ArrayOID, "s3object": pgtype.JSONBOID,
}

func declarations(sql string) map[int]sqltext.Declaration {
	byPosition := map[int]sqltext.Declaration{}
	for _, d := range sqltext.Declarations(sql) {
		byPosition[d.Position] = d
	}
	return byPosition
}

// bind gives a statement its arguments as text, in the types that the server wants. Each
// statement gets only those that it mentions, so they are numbered anew.
func bind(ctx context.Context, conn *pgconn.PgConn, s sqltext.Statement, declared map[int]sqltext.Declaration, args jobs.Args) (command, error) {
	var positions []int
	var edits []sqltext.Edit
	var types []uint32
	for _, token := range s.Tokens {
		position, err := strconv.Atoi(token.Value())
		if token.Kind != sqltext.Param || err != nil {
			continue
		}
		if _, ok := declared[position]; !ok {
			return command{}, diagnostic.InvalidSQL.New(token.Text + " has no argument").WithLine(token.Line).WithFix("pass one, or declare it: -- " + token.Text + " name")
		}
		if !slices.Contains(positions, position) {
			positions, types = append(positions, position), append(types, declaredTypes[strings.ToLower(declared[position].Type)])
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: fmt.Sprintf("$%d", slices.Index(positions, position)+1)})
	}
	bound := command{sql: s.Apply(edits), values: make([][]byte, len(positions))}
	if len(positions) == 0 {
		return bound, nil
	}
	description, err := describe(ctx, conn, bound.sql, types)
	if err != nil {
		return command{}, err
	}
	bound.types = description.ParamOIDs
	for i, position := range positions {
		d := declared[position]
		value, given := args[d.Name]
		if !given {
			value = d.DefaultValue()
		}
		bound.values[i] = encode(value, description.ParamOIDs[i])
	}
	return bound, nil
}

// describe tries the declared types, and then lets the server infer them: the
// Python client declares TEXT for a date and for None, and JSON for a list.
func describe(ctx context.Context, conn *pgconn.PgConn, sql string, types []uint32) (*pgconn.StatementDescription, error) {
	guarded := conn.TxStatus() == 'T'
	exec := func(sql string) error {
		if !guarded {
			return nil
		}
		return conn.Exec(ctx, sql).Close()
	}
	// Or else a refusal would end the transaction.
	if err := exec("SAVEPOINT millrace_types"); err != nil {
		return nil, err
	}
	description, err := conn.Prepare(ctx, "", sql, types)
	if undo := exec("ROLLBACK TO millrace_types; RELEASE millrace_types"); undo != nil {
		return nil, errors.Join(err, undo)
	}
	if err != nil {
		return conn.Prepare(ctx, "", sql, nil)
	}
	return description, nil
}

// encode writes a JSON value as the text that Postgres reads for the type. nil is NULL.
func encode(value json.RawMessage, oid uint32) []byte {
	var text string
	var list []json.RawMessage
	isJSON := oid == pgtype.JSONOID || oid == pgtype.JSONBOID
	switch {
	case len(value) == 0 || string(value) == "null":
		return nil
	case json.Unmarshal(value, &text) == nil:
		if isJSON && !json.Valid([]byte(text)) {
			return value
		}
		return append([]byte{}, text...)
	case !isJSON && oid != pgtype.TextOID && json.Unmarshal(value, &list) == nil:
		return arrayLiteral(list)
	}
	return value
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func arrayLiteral(list []json.RawMessage) []byte {
	elements := make([]string, len(list))
	for i, element := range list {
		switch text := encode(element, 0); {
		case text == nil:
			elements[i] = "NULL"
		case element[0] == '[':
			elements[i] = string(text)
		default:
			elements[i] = `"` + arrayEscapes.Replace(string(text)) + `"`
		}
	}
	return []byte("{" + strings.Join(elements, ",") + "}")
}

// withPartition puts the key in place of each {partition}, as text.
func withPartition(sql, key string) string {
	// A fault in the text is reported when it is split again.
	statements, _ := sqltext.Split(sql)
	var edits []sqltext.Edit
	for _, statement := range statements {
		if !hasBody(statement) {
			edits = append(edits, sqltext.Edit{Start: statement.Offset, End: statement.End(), Text: sqltext.WithPartition(statement.Text, key)})
			continue
		}
		for _, token := range statement.Tokens {
			if token.Kind != sqltext.String {
				continue
			}
			if body := sqltext.WithPartition(token.Value(), key); body != token.Value() {
				edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: sqltext.QuoteString(body)})
			}
		}
	}
	return sqltext.Apply(sql, edits)
}

// hasBody reports whether the statement's string is itself SQL, in which the key must be quoted again.
func hasBody(statement sqltext.Statement) bool {
	tokens, kind := statement.Tokens, 1
	for tokens.At(kind).Is("OR", "REPLACE") {
		kind++
	}
	return tokens[0].Is("DO") || tokens[0].Is("CREATE") && tokens.At(kind).Is("FUNCTION", "PROCEDURE")
}
