package catalog

import (
	"errors"
	"fmt"
	"strings"
)

// CommitError is a COMMIT that returned an error, and may have happened all the same.
type CommitError struct{ Cause error }

// Error leaves out the SQL that DuckLake quotes, which holds values from the rows.
func (e CommitError) Error() string {
	text := e.Cause.Error()
	if before, quoted, found := strings.Cut(text, `Failed to execute query "`); found {
		reason := ""
		if end := strings.LastIndex(quoted, `": `); end >= 0 {
			reason, _, _ = strings.Cut(quoted[end+len(`": `):], "\n")
		}
		text = before + reason
	}
	text, _, _ = strings.Cut(text, "\nLINE ")
	return strings.Join(strings.Fields(text), " ")
}

// IsCommitError reports whether err holds a CommitError.
func IsCommitError(err error) bool { return errors.As(err, new(CommitError)) }

// AfterCommitError is a failure that came after a commit.
type AfterCommitError struct{ Cause error }

func (e AfterCommitError) Error() string {
	return fmt.Sprintf("the transaction was committed, but what it changed is not known: %v", e.Cause)
}

// IsBusy reports whether SQLite was locked. It is never true of an error that came with or after a commit.
func IsBusy(err error) bool {
	return !IsCommitError(err) && !errors.As(err, new(AfterCommitError)) && strings.Contains(err.Error(), "database is locked")
}
