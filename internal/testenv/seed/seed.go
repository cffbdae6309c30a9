// Package seed gives property tests the same cases on every run.
package seed

import (
	"flag"
	"os"
)

// Fix belongs in TestMain. RAPID_SEED or -rapid.seed picks other cases.
func Fix() {
	if os.Getenv("RAPID_SEED") != "" {
		return
	}
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
