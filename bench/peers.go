package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/toolchain"
)

//go:embed peers/*.py
var peerScripts embed.FS

// The peers that use DuckDB get the version that Millrace has.
var (
	duckdbPackage   = "duckdb==" + strings.TrimPrefix(extensions.DuckDBVersion, "v")
	dagsterPackages = []string{"dagster==1.13.35"}
	prefectPackages = []string{"prefect==3.9.8"}
	dbtPackages     = []string{"dbt-core==1.11.16", "dbt-duckdb==1.12.0", duckdbPackage}
	dltPackages     = []string{"dlt==1.31.0", "pyarrow==27.0.0", duckdbPackage}
)

// peer is another tool, in a Python environment and a folder of its own, with its telemetry off.
type peer struct {
	workspace
	python string
	env    []string
}

func (w workspace) install(ctx context.Context, name string, packages []string) (peer, error) {
	environment, err := toolchain.FromEnvironment(os.Stderr).Python(ctx, "", packages)
	p := peer{workspace: w.subfolder("." + name), python: environment.Interpreter}
	p.env = []string{
		"DO_NOT_TRACK=1", "DAGSTER_DISABLE_TELEMETRY=1", "DBT_SEND_ANONYMOUS_USAGE_STATS=false", "RUNTIME__DLTHUB_TELEMETRY=false",
		"PREFECT_SERVER_ANALYTICS_ENABLED=false", "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false",
		"DAGSTER_HOME=" + p.dir, "PREFECT_HOME=" + p.dir, "DLT_DATA_DIR=" + p.dir,
	}
	return p, errors.Join(err, os.CopyFS(p.dir, peerScripts), p.writeAt("dagster.yaml", "telemetry: {enabled: false}\n"))
}

func (p peer) command(ctx context.Context, args ...any) *exec.Cmd {
	cmd := exec.CommandContext(ctx, p.python)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fmt.Sprint(arg))
	}
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), p.env...)
	return cmd
}

func (p peer) tool(name string) string { return filepath.Join(filepath.Dir(p.python), name) }

// servePrefect starts a server, since a flow without one starts its own, which takes longer than the flow.
func (p *peer) servePrefect(ctx context.Context) error {
	address, err := testenv.ReserveAddress()
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(address)
	api := "http://" + address + "/api"
	p.env = append(p.env, "PREFECT_API_URL="+api, "PREFECT_SERVER_UI_ENABLED=false", "PREFECT_LOGGING_LEVEL=WARNING")
	// Its background services would take processor time from whoever is being timed.
	server := p.command(ctx, p.tool("prefect"), "server", "start", "--no-services", "--host", host, "--port", port)
	if err := server.Start(); err != nil {
		return err
	}
	go func() { _ = server.Wait() }()
	for began := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		if _, err = exchange(ctx, http.MethodGet, api+"/health", "", new(any)); err == nil || time.Since(began) > 3*time.Minute {
			return err
		}
	}
}
