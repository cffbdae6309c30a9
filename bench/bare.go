package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	_ "github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// bareArgument starts this program again as a bare DuckDB process.
const bareArgument = "bare-duckdb"

// bare is a DuckDB process that has a lake like Millrace's attached as lake.
type bare struct {
	self, attach string
	// extensions are the files of DuckLake and of its catalog's driver.
	extensions []string
}

func (w workspace) bareLake(ctx context.Context, name string) (b bare, err error) {
	if b.extensions, err = extensions.FromEnvironment(os.Stderr).Ensure(ctx, extensions.DuckLake, extensions.SQLite); err != nil {
		return b, err
	}
	b.attach = fmt.Sprintf("LOAD %s; LOAD %s; ATTACH %s AS lake (DATA_PATH %s, META_JOURNAL_MODE 'WAL', DATA_INLINING_ROW_LIMIT 0);\n",
		sqltext.QuoteString(b.extensions[0]), sqltext.QuoteString(b.extensions[1]),
		sqltext.QuoteString("ducklake:sqlite:"+w.path(name+".sqlite")), sqltext.QuoteString(w.path(name)))
	if err := os.MkdirAll(w.dir, 0o755); err != nil {
		return b, err
	}
	b.self, err = os.Executable()
	return b, err
}

func (b bare) command(script, query string) *exec.Cmd {
	cmd := exec.Command(b.self, bareArgument, query)
	cmd.Stdin = strings.NewReader(b.attach + script)
	return cmd
}

func (b bare) run(t *trial, script string) error {
	_, err := t.run(b.command(script, "SELECT ''"))
	return err
}

// value gives the one value of a query, in which a bare name is a table of the lake.
func (b bare) value(query string) (string, error) { return untimed(b.command("USE lake", query)) }

// runBare runs a script with the plain driver, and prints the value of a query.
func runBare(query string, script io.Reader) error {
	text, err := io.ReadAll(script)
	if err != nil {
		return err
	}
	db, err := sql.Open("duckdb", "")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(string(text)); err != nil {
		return err
	}
	var value string
	err = db.QueryRow(query).Scan(&value)
	fmt.Println(value)
	return err
}

// resultOf gives a result if the work before it went well.
func resultOf(err error, value func(string) (string, error), query string) (string, error) {
	if err != nil {
		return "", err
	}
	return value(query)
}
