package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/extensions"
	"github.com/millrace/millrace/internal/program"
	"github.com/millrace/millrace/internal/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/toolchain"
)

const probeTimeout = 5 * time.Second

// Verdicts of a check-up. What is missing is installed on first need; what is broken needs a person.
const (
	verdictOK      = "ok"
	verdictMissing = "missing"
	verdictBroken  = "broken"
)

type finding struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

func judge(name, detail string, err error) finding {
	if err != nil {
		return finding{name, verdictBroken, strings.Join(strings.Fields(err.Error()), " ")}
	}
	return finding{name, verdictOK, detail}
}

func (a *app) doctorCommand() *cobra.Command {
	return a.command("doctor", "Say what is missing on this machine, and how to get it; install nothing", "millrace doctor", cobra.NoArgs, func([]string) error {
		findings := slices.Concat(examineTools(), examineExtensions(), a.examineInstallation())
		healthy := !slices.ContainsFunc(findings, func(f finding) bool { return f.Status == verdictBroken })
		var rows [][]string
		for _, f := range findings {
			rows = append(rows, []string{f.Name, f.Status, f.Detail})
		}
		var err error
		if a.json {
			err = a.printJSON(map[string]any{"ok": healthy, "checks": findings})
		} else {
			err = printTable(a.stdout, []string{"CHECK", "STATUS", "DETAIL"}, rows)
		}
		if err == nil && !healthy {
			return program.ErrReported
		}
		return err
	})
}

func examineTools() (findings []finding) {
	for _, state := range toolchain.Status() {
		f := judge(state.Name, state.Path, state.Err)
		if state.Err == nil && state.Path == "" {
			f.Status, f.Detail = verdictMissing, state.Note
		}
		findings = append(findings, f)
	}
	return findings
}

func examineExtensions() (findings []finding) {
	for _, state := range extensions.Status() {
		f := judge("extension "+state.Name, state.Path, state.Err)
		if state.Err == nil && state.Path == "" {
			f.Status = verdictMissing
			f.Detail = "installed on first need; offline, put DuckDB " + extensions.DuckDBVersion + "'s file in MILLRACE_EXTENSION_DIR"
		}
		findings = append(findings, f)
	}
	return findings
}

func (a *app) examineInstallation() []finding {
	if a.isRemote() {
		return []finding{judge("server", a.server, a.use(hosting{}, func(t target) error {
			_, err := t.Position(a.ctx)
			return err
		}))}
	}
	s, err := a.settings()
	if err != nil {
		return []finding{judge("settings", "", err)}
	}
	findings := []finding{judge("settings", cmp.Or(s.File, "none, so everything is in "+s.StateDir), nil)}
	stores := storage.NewSet(s)
	for _, name := range slices.Sorted(maps.Keys(s.Storages)) {
		findings = append(findings, a.probe("storage "+name, "reachable: "+s.Storages[name].String(), func(ctx context.Context) error {
			store, err := stores.Store(ctx, name)
			if err == nil {
				_, err = store.List(ctx, storage.OwnPrefix+"doctor/")
			}
			return err
		}))
	}
	databases := map[string]string{"history": s.History}
	for name, lake := range s.Lakes {
		databases["lake "+name] = lake.Catalog
	}
	for name, table := range s.DataTables {
		databases["data table "+name] = table.URL
	}
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		if !settings.IsPostgres(databases[name]) {
			findings = append(findings, judge(name, databases[name], nil))
			continue
		}
		findings = append(findings, a.probe(name, "reachable", func(ctx context.Context) error {
			conn, err := pgconn.Connect(ctx, databases[name])
			if err != nil {
				return err
			}
			return errors.Join(conn.Ping(ctx), conn.Close(ctx))
		}))
	}
	return findings
}

func (a *app) probe(name, detail string, reach func(context.Context) error) finding {
	ctx, cancel := context.WithTimeout(a.ctx, probeTimeout)
	defer cancel()
	return judge(name, detail, reach(ctx))
}
