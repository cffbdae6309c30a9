package quickhash_test

import (
	"crypto/sha256"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine/extensions"
	_ "github.com/millrace/millrace/internal/engine/quickhash"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func open(t *testing.T) *sql.DB {
	db, err := sql.Open("duckdb", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func TestDuckDBHashesEveryLengthRightly(t *testing.T) {
	db, data := open(t), make([]byte, 70_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for size := 950; size < len(data); size += 1 + size/1200*997 {
		var got string
		if err := db.QueryRow("SELECT sha256(?::BLOB)", data[:size]).Scan(&got); err != nil || got != fmt.Sprintf("%x", sha256.Sum256(data[:size])) {
			t.Fatalf("%d bytes hash to %s (%v)", size, got, err)
		}
	}
}

func TestOnlyAnUnchangedExtensionLoads(t *testing.T) {
	paths, err := extensions.FromEnvironment(nil).Ensure(t.Context(), extensions.SQLite)
	if err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	db, changed := open(t), filepath.Join(t.TempDir(), filepath.Base(paths[0]))
	content[len(content)/2] ^= 1
	if err := os.WriteFile(changed, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := db.Exec("LOAD " + sqltext.QuoteString(changed)); err == nil || !strings.Contains(err.Error(), "signature") {
		t.Errorf("loading a changed extension gave %v", err)
	}
	if _, err := open(t).Exec("LOAD " + sqltext.QuoteString(paths[0])); err != nil {
		t.Error(err)
	}
}
