// Command parts fetches what Millrace would otherwise install on first need, and prints each file's path.
// Its argument is "extensions" for DuckDB's, or "tools" for uv and Bun.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/worker/toolchain"
)

func main() {
	log.SetFlags(0)
	paths, err := fetch(context.Background(), strings.Join(os.Args[1:], " "))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(paths, "\n"))
}

func fetch(ctx context.Context, kind string) ([]string, error) {
	switch kind {
	case "tools":
		return toolchain.FromEnvironment(os.Stderr).Pinned(ctx)
	case "extensions":
		return extensions.FromEnvironment(os.Stderr).Ensure(ctx, extensions.Standard...)
	}
	return nil, fmt.Errorf("%q is neither tools nor extensions", kind)
}
