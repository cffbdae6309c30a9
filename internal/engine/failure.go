package engine

import (
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Mask stands for a password in a message.
const Mask = "***"

// AsFailure gives the place and the fix of any error that has them.
func AsFailure(err error) *jobs.Failure {
	if failure, ok := jobs.AsFailure(err); ok {
		return failure
	}
	if d, ok := diagnostic.As(err, diagnostic.InvalidSQL, diagnostic.NotConfigured); ok {
		return jobs.NewFailure(d)
	}
	return jobs.NewFailure(diagnostic.From(err, diagnostic.ScriptError))
}

// AtLine places an error on a line of the script.
func AtLine(line int, err error) error {
	failure := AsFailure(err)
	failure.Line = line
	return failure
}
