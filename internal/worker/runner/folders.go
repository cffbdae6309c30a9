package runner

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/install"
	"github.com/millrace/millrace/internal/storage/workdir"
	"github.com/millrace/millrace/pkg/jobs"
)

// programs are the parts of the runners that live in the scripts' processes.
//
//go:embed python/millrace_runner/*.py typescript/*.ts bash/*.sh
var programs embed.FS

// workDir is one worker's folder, which holds the runners' programs and a folder for each run.
type workDir struct {
	*workdir.Dir
	runs atomic.Int64
}

func openWorkDir(root string) (*workDir, error) {
	dir, err := workdir.New(root, "scripts")
	if err != nil {
		return nil, err
	}
	d := &workDir{Dir: dir}
	if err := d.writePrograms(); err != nil {
		return nil, errors.Join(fmt.Errorf("make a folder for scripts: %w", err), d.Remove())
	}
	return d, nil
}

func (d *workDir) writePrograms() error {
	// Bun looks upward for these, and must not take those of a project that holds the folder.
	for _, name := range []string{"package.json", "tsconfig.json"} {
		if err := os.WriteFile(filepath.Join(d.Path, name), []byte("{}"), 0o600); err != nil {
			return err
		}
	}
	return os.CopyFS(d.program(""), programs)
}

func (d *workDir) program(language string) string { return filepath.Join(d.Path, "runner", language) }

// runFolder holds all the files of one run.
type runFolder string

func (d *workDir) newRunFolder() (runFolder, error) {
	folder := runFolder(filepath.Join(d.Path, strconv.FormatInt(d.runs.Add(1), 10)))
	return folder, os.MkdirAll(folder.home(), 0o700)
}

// home is the script's working folder, which starts empty.
func (f runFolder) home() string { return filepath.Join(string(f), "home") }

// code holds the run's own copy of its scripts.
func (f runFolder) code() string { return filepath.Join(string(f), "code") }

// job is what a waiting process is sent. File and Files are relative to Root.
type job struct {
	Root   string            `json:"root"`
	File   string            `json:"file"`
	Files  []string          `json:"files"`
	Home   string            `json:"home"`
	Params []deploy.Param    `json:"params"`
	Args   jobs.Args         `json:"args"`
	Env    map[string]string `json:"env"`

	FetchesCalls       bool           `json:"fetches_calls"`
	HasRecords         bool           `json:"has_records"`
	ExactIntegers      bool           `json:"exact_integers"`
	PreprocessorParams []deploy.Param `json:"preprocessor_params"`
}

// stage copies the script and those that it imports into the run's folder.
func stage(folder runFolder, request Request) (job, error) {
	script := request.Script
	j := job{
		Root: folder.code(), File: script.File, Files: append(slices.Clip(script.Imports), script.File), Home: folder.home(),
		Params: script.Params, Args: request.Args, Env: map[string]string{"HOME": folder.home()},
		FetchesCalls: request.FetchesCalls, HasRecords: request.HasRecords, ExactIntegers: request.ExactIntegers, PreprocessorParams: script.PreprocessorParams,
	}
	maps.Copy(j.Env, request.Env)
	for _, file := range j.Files {
		if !filepath.IsLocal(file) {
			return j, fmt.Errorf("the deployment names a file outside the workspace: %s", file)
		}
		path := filepath.Join(j.Root, file)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = os.WriteFile(path, request.Deployment.Files[file], 0o600)
		}
		if err != nil {
			return j, fmt.Errorf("copy the script: %w", err)
		}
	}
	return j, nil
}

// baseVariables is the environment in which an interpreter starts.
func baseVariables(home string) []string {
	locale := "C.UTF-8"
	if runtime.GOOS == "darwin" {
		locale = "en_US.UTF-8"
	}
	// The run's token must never travel through a proxy.
	direct := cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY"))
	if direct != "*" {
		direct = strings.TrimPrefix(direct+",127.0.0.1,localhost", ",")
	}
	variables := append(install.NetworkVariables(), "NO_PROXY="+direct, "no_proxy="+direct, "HOME="+home, "TZ=UTC", "LANG="+locale)
	for _, name := range []string{"PATH", "DO_NOT_TRACK", "RUNTIME__DLTHUB_TELEMETRY"} {
		if value, isSet := os.LookupEnv(name); isSet {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
