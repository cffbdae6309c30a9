package infer_test

import (
	"flag"
	"os"
	"testing"
)

// TestMain gives the property tests the same cases on every run. RAPID_SEED or -rapid.seed picks others.
func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			panic(err)
		}
	}
	m.Run()
}
