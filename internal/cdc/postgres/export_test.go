package postgres

import (
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/pkg/triggers"
)

// Observe has a source check its catalog often, and tell of each query.
func Observe(opened triggers.Source, tracer pgx.QueryTracer) {
	s := opened.(*source)
	s.watchEvery, s.config.Tracer = 100*time.Millisecond, tracer
}
