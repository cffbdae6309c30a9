package engine

import (
	"context"

	"github.com/millrace/millrace/pkg/jobs"
)

type instance struct{}

func openInstance(setup, *poolLink) (*instance, error) { return &instance{}, nil }

func (*instance) perform(context.Context, task) *outcome {
	return &outcome{Failure: &jobs.Failure{Message: "DuckDB scripts are not supported yet"}}
}

func asFailure(err error) *jobs.Failure { return &jobs.Failure{Message: err.Error()} }
