package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// stepQuery names the table before it by a format, such as lake.s%d.
func stepQuery(i int, seed any, table string) string {
	if i == 0 {
		return fmt.Sprintf("SELECT n AS id, n + %v AS value, 'row ' || n AS label FROM range(1000) t(n)", seed)
	}
	return "SELECT id, value + 1 AS value, label FROM " + fmt.Sprintf(table, i-1)
}

func chainTotal(length int) string {
	return fmt.Sprintf("SELECT sum(value)::TEXT FROM s%d", length-1)
}

func (w workspace) writeChain(length int) (err error) {
	for i := range length {
		header := fmt.Sprintf("-- pipeline\n-- materialize ducklake://main/s%d\n-- $seed (bigint)\n", i)
		err = errors.Join(err, w.write(fmt.Sprintf("s%d.sql", i), header+stepQuery(i, "$seed", "ducklake.main.s%d")))
	}
	return err
}

// chainComparison rebuilds tables of 1,000 rows, each from the one before, on a SQLite catalog and a folder.
func chainComparison(ctx context.Context, w workspace, name string, length int, maxSlowdown float64) (comparison, error) {
	plain, plainErr := w.bareLake(ctx, "bare")
	tuned, tunedErr := w.bareLake(ctx, "tuned")
	tuned.attach += "SET GLOBAL sqlite_disable_multithreaded_scans = true;\n"
	rebuild := func(b bare) func(*trial) (string, error) {
		return func(t *trial) (string, error) {
			// Once a table exists, this is DuckLake's quickest way to rebuild it.
			statement := "BEGIN; DELETE FROM lake.s%[1]d; INSERT INTO lake.s%[1]d %s; COMMIT;\n"
			if t.round == warmingRound {
				statement = "CREATE TABLE lake.s%d AS %s;\n"
			}
			var script strings.Builder
			for i := range length {
				fmt.Fprintf(&script, statement, i, stepQuery(i, t.round, "lake.s%d"))
			}
			return resultOf(b.run(t, script.String()), b.value, chainTotal(length))
		}
	}
	return comparison{name: name, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) { return resultOf(w.runSeeded(t, length), w.value, chainTotal(length)) }},
		{name: "bare DuckDB", maxSlowdown: maxSlowdown, work: rebuild(plain)},
		{name: "bare DuckDB, tuned alike", work: rebuild(tuned)},
	}}, errors.Join(plainErr, tunedErr, w.writeChain(length))
}

func coldRun(ctx context.Context, w workspace) (comparison, error) {
	return chainComparison(ctx, w, "One small table, from a cold process", 1, 1.5)
}

func tableChain(ctx context.Context, w workspace) (comparison, error) {
	r, err := chainComparison(ctx, w, "A chain of 40 tables of 1,000 rows", steps, 2)
	if err != nil {
		return r, err
	}
	dbt, err := dbtChain(ctx, w)
	r.contenders = append(r.contenders, dbt)
	return r, err
}

const dbtProfile = `chain:
  target: lake
  outputs:
    lake:
      type: duckdb
      database: lake
      config_options: {extension_directory: extensions, autoinstall_known_extensions: false}
      attach:
        - path: "ducklake:sqlite:lake.sqlite"
          alias: lake
          options: {data_path: %q, meta_journal_mode: WAL, data_inlining_row_limit: 0}
`

// dbtProject is a project without models, and the lake that it writes.
func (w workspace) dbtProject(ctx context.Context) (dbt peer, lake bare, err error) {
	if dbt, err = w.install(ctx, "dbt", dbtPackages); err == nil {
		lake, err = dbt.bareLake(ctx, "lake")
	}
	if err != nil {
		return dbt, lake, err
	}
	const install = "import duckdb, sys\nfor file in sys.argv[1:]: duckdb.connect(config={'extension_directory': 'extensions'}).install_extension(file)"
	_, err = untimed(dbt.command(ctx, "-c", install, lake.extensions[0], lake.extensions[1]))
	return dbt, lake, errors.Join(err, dbt.writeAt("profiles.yml", fmt.Sprintf(dbtProfile, dbt.path("lake"))),
		dbt.writeAt("dbt_project.yml", "name: chain\nprofile: chain\nmodels: {+materialized: table}\n"))
}

func (p peer) runDBT(ctx context.Context, t *trial) error {
	_, err := t.run(p.command(ctx, p.tool("dbt"), "run", "--quiet", "--no-write-json", "--log-level-file", "none", "--profiles-dir", "."))
	return err
}

func dbtChain(ctx context.Context, w workspace) (*contender, error) {
	dbt, lake, err := w.dbtProject(ctx)
	if err != nil {
		return nil, err
	}
	for i := 1; i < steps; i++ {
		err = errors.Join(err, dbt.writeAt(fmt.Sprintf("models/s%d.sql", i), stepQuery(i, "", "{{ ref('s%d') }}")))
	}
	return &contender{name: "dbt run", minSpeedup: 3.2, work: func(t *trial) (string, error) {
		// A new variable would have dbt parse the whole project again, and an edit only this file.
		err := dbt.writeAt("models/s0.sql", stepQuery(0, t.round, ""))
		if err == nil {
			err = dbt.runDBT(ctx, t)
		}
		return resultOf(err, lake.value, chainTotal(steps))
	}}, err
}
