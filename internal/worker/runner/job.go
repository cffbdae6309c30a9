package runner

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/install"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	PreprocessorParams []deploy.Param `json:"preprocessor_params"`
}

// stage copies the script and those that it imports into the run's folder.
func stage(folder runFolder, request Request) (job, error) {
	script := request.Script
	j := job{
		Root: folder.code(), File: script.File, Files: append(slices.Clip(script.Imports), script.File), Home: folder.home(),
		Params: script.Params, Args: request.Args, Env: map[string]string{"HOME": folder.home()},
		FetchesCalls: request.FetchesCalls, HasRecords: request.HasRecords, PreprocessorParams: script.PreprocessorParams,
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
