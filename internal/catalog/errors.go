package catalog

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/sql/duckerr"
)

// CommitError is a COMMIT that returned an error, and may have happened all the same.
type CommitError struct{ Cause error }

// Error leaves out the SQL that DuckLake quotes, which holds values from the rows.
func (e CommitError) Error() string { return duckerr.WithoutSQL(e.Cause.Error()) }

// IsCommitError reports whether err holds a CommitError.
func IsCommitError(err error) bool { return errors.As(err, new(CommitError)) }

// AfterCommitError is a failure that came after a commit.
type AfterCommitError struct{ Cause error }

func (e AfterCommitError) Error() string {
	return fmt.Sprintf("the transaction was committed, but what it changed is not known: %v", e.Cause)
}

// IsBusy reports whether SQLite was locked. It is never true of an error that came with or after a commit.
func IsBusy(err error) bool {
	return !IsCommitError(err) && !errors.As(err, new(AfterCommitError)) && duckerr.SQLiteBusy.In(err.Error())
}
