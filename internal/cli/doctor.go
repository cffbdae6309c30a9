package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/internal/worker/toolchain"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	probeTimeout = 5 * time.Second
	// engineTimeout allows for an engine's start.
	engineTimeout = time.Minute
)

// The statuses of a check. What is missing is installed on first need; what is broken needs a person.
const (
	statusOK      = "ok"
	statusMissing = "missing"
	statusBroken  = "broken"
)

type finding struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

func newFinding(name, detail string, err error) finding {
	if err != nil {
		return finding{name, statusBroken, strings.Join(strings.Fields(err.Error()), " ")}
	}
	return finding{name, statusOK, detail}
}

func (a *app) doctorCommand() *cobra.Command {
	return a.command("doctor", "Say what is missing on this machine, and how to get it; install nothing", "millrace doctor", cobra.NoArgs, func([]string) error {
		findings := append(examineDownloads(), a.examineInstallation()...)
		healthy := !slices.ContainsFunc(findings, func(f finding) bool { return f.Status == statusBroken })
		var rows [][]string
		for _, f := range findings {
			rows = append(rows, []string{f.Name, f.Status, f.Detail})
		}
		err := a.reportTable(map[string]any{"ok": healthy, "checks": findings}, "", rows, "CHECK", "STATUS", "DETAIL")
		if err == nil && !healthy {
			return program.ErrReported
		}
		return err
	})
}

// examineDownloads looks for the programs and the DuckDB extensions that are installed on first need.
func examineDownloads() (findings []finding) {
	add := func(name, path, ifMissing string, err error) {
		f := newFinding(name, path, err)
		if err == nil && path == "" {
			f.Status, f.Detail = statusMissing, ifMissing
		}
		findings = append(findings, f)
	}
	for _, state := range toolchain.Status() {
		add(state.Name, state.Path, state.Note, state.Err)
	}
	for _, state := range extensions.Status() {
		add("extension "+state.Name, state.Path, "installed on first need; offline, put DuckDB "+extensions.DuckDBVersion+"'s file in MILLRACE_EXTENSION_DIR", state.Err)
	}
	return findings
}

func (a *app) examineInstallation() []finding {
	if a.isRemote() {
		return []finding{newFinding("server", a.server, a.withTarget(hostOptions{}, func(t target) error {
			_, err := t.Position(a.ctx)
			return err
		}))}
	}
	s, err := a.settings()
	if err != nil {
		return []finding{newFinding("settings", "", err)}
	}
	findings := []finding{newFinding("settings", cmp.Or(s.File, "none, so everything is in "+s.StateDir), nil)}
	stores := storage.NewSet(s)
	for _, name := range slices.Sorted(maps.Keys(s.Storages)) {
		findings = append(findings, a.probe("storage "+name, "reachable: "+s.Storages[name].String(), func(ctx context.Context) error {
			store, err := stores.Store(ctx, name)
			if err == nil {
				_, err = store.List(ctx, storage.SystemPrefix+"doctor/")
			}
			return err
		}))
	}
	return append(findings, a.examineDatabases(s)...)
}

// examineDatabases reaches each database as a run does: with pgx, and through an engine, whose clients are DuckDB's own.
func (a *app) examineDatabases(s *settings.Settings) (findings []finding) {
	engines := pool.New(pool.Config{Settings: s})
	defer engines.Close()
	for _, name := range slices.Sorted(maps.Keys(s.DataTables)) {
		url := s.DataTables[name].URL
		f := a.probeDatabase("data table "+name, url)
		findings = append(findings, a.probeEngine(f, func(ctx context.Context) error { return engines.ProbeDatabase(ctx, url) }))
	}
	findings = append(findings, a.probeDatabase("history", s.History))
	for _, name := range slices.Sorted(maps.Keys(s.Lakes)) {
		f := a.probeDatabase("lake "+name, s.Lakes[name].Catalog)
		f = a.probeCatalog(f, &ownership.Lakes{Settings: s, Stores: storage.NewSet(s), Catalogs: engines}, name)
		findings = append(findings, a.probeEngine(f, func(ctx context.Context) error { return engines.ProbeLake(ctx, name) }))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Warehouses)) {
		findings = append(findings, a.probeDatabase("warehouse "+name, s.Warehouses[name].URL))
	}
	return findings
}

func (a *app) probeDatabase(name, location string) finding {
	if !settings.IsPostgres(location) {
		return newFinding(name, location, nil)
	}
	return a.probe(name, "reachable", func(ctx context.Context) error {
		conn, err := pgclient.Connect(ctx, location)
		if err != nil {
			return err
		}
		return errors.Join(conn.Exec(ctx, "SELECT 1").Close(), conn.Close(ctx))
	})
}

// probeCatalog lets a lake stay ok only if it has this version, its SQL triggers, and the folder that the settings name.
func (a *app) probeCatalog(f finding, lakes *ownership.Lakes, name string) finding {
	if f.Status != statusOK {
		return f
	}
	return a.probe(f.Name, f.Detail, func(ctx context.Context) error {
		found, err := lakes.Inspect(ctx, name, nil)
		if err == nil && found.Damage() != "" {
			err = diagnostic.UnusableStore.New(found.Damage()).WithFix("a dispatcher, or the next command that writes, puts that right")
		}
		return cmp.Or(err, found.CheckWritable())
	})
}

// probeEngine lets a finding stay ok only if an engine agrees.
func (a *app) probeEngine(f finding, reach func(context.Context) error) finding {
	if f.Status != statusOK {
		return f
	}
	ctx, cancel := context.WithTimeout(a.ctx, engineTimeout)
	defer cancel()
	err := reach(ctx)
	if errors.Is(err, pool.ErrNotInstalled) {
		return finding{f.Name, statusMissing, "not checked until a run has installed what it needs: " + err.Error()}
	}
	return newFinding(f.Name, f.Detail, err)
}

func (a *app) probe(name, detail string, reach func(context.Context) error) finding {
	ctx, cancel := context.WithTimeout(a.ctx, probeTimeout)
	defer cancel()
	return newFinding(name, detail, reach(ctx))
}
