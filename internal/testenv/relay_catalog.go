package testenv

import (
	"bytes"
	"testing"
)

// Commit is a DuckLake snapshot that Postgres has been sent whole, but for its COMMIT.
type Commit struct {
	// Greeting is how the connection began, which names its user and its application.
	Greeting string
	// SQL holds the snapshot's message and stamp.
	SQL string
}

// NewCatalogRelay is a relay to Postgres without TLS. Each snapshot's COMMIT waits for decide.
func NewCatalogRelay(t testing.TB, to string, decide func(Commit) Fate) *Relay {
	t.Helper()
	return (&Relay{watch: func() func([]byte) Fate {
		var commit Commit
		return func(sent []byte) Fate {
			switch {
			case commit.Greeting == "":
				commit.Greeting = string(sent)
			case bytes.Contains(sent, []byte("INSERT INTO")) && bytes.Contains(sent, []byte("ducklake_snapshot_changes")):
				commit.SQL = string(sent)
			case bytes.Contains(sent, []byte("ROLLBACK\x00")):
				commit.SQL = ""
			case commit.SQL != "" && bytes.Contains(sent, []byte("COMMIT\x00")):
				defer func() { commit.SQL = "" }()
				return decide(commit)
			}
			return Deliver
		}
	}}).start(t, to)
}
