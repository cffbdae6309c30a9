package pgsql

import (
	"testing"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// FuzzKeyInABody holds that a key stays one string in SQL that is itself a string.
func FuzzKeyInABody(f *testing.F) {
	f.Add(`$$'; \`)
	f.Fuzz(func(t *testing.T, key string) {
		filled := withPartition("DO $$ PERFORM {partition} $$", key)
		outer, err := sqltext.Tokenize(filled)
		if err != nil || len(outer) != 2 {
			t.Fatalf("it becomes %q (%v)", filled, err)
		}
		if inner, err := sqltext.Tokenize(outer[1].Value()); err != nil || len(inner) != 2 || inner[1].Value() != key {
			t.Fatalf("it becomes %q (%v)", filled, err)
		}
	})
}
