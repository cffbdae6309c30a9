// Package runner runs Python and TypeScript scripts in child processes.
package runner

import (
	"context"
	"encoding/json"
	"io"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/deploy"
	"github.com/millrace/millrace/pkg/jobs"
)

// Config describes a worker's runners.
type Config struct {
	// WorkDir holds the runs' folders. Workers may share it, and each removes what dead ones left there.
	WorkDir string
	// Slots is how many scripts may run at once.
	Slots  int
	Logger *zap.Logger
	// Progress is told of installs. It may be nil.
	Progress io.Writer
}

// Request is one script to run.
type Request struct {
	Deployment *deploy.Deployment
	Script     *deploy.Script
	Args       jobs.Args
	// Env is added to an otherwise empty environment.
	Env map[string]string
	// Log takes standard output and standard error. Nothing is written to it after Run returns.
	Log io.Writer
}

// Runners keeps interpreters warm between runs. Its methods may be called concurrently.
type Runners struct{ config Config }

// New starts nothing.
func New(config Config) *Runners { return &Runners{config: config} }

// Warm prepares in the background for scripts that are likely to run soon.
func (r *Runners) Warm(d *deploy.Deployment, scripts []*deploy.Script) {}

// Run returns the script's result. A fault of the script is a *jobs.Failure.
func (r *Runners) Run(ctx context.Context, request Request) (json.RawMessage, error) {
	return nil, &jobs.Failure{Message: "no runner"}
}

// Close stops every child process.
func (r *Runners) Close() error { return nil }
