// Command imageparts fetches what Millrace would otherwise install on first need, and prints each file's path.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/millrace/millrace/internal/extensions"
	"github.com/millrace/millrace/internal/toolchain"
)

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	programs, err := toolchain.FromEnvironment(os.Stderr).Pinned(ctx)
	if err != nil {
		log.Fatal(err)
	}
	files, err := extensions.FromEnvironment(os.Stderr).Ensure(ctx,
		extensions.DuckLake, extensions.SQLite, extensions.Postgres, extensions.HTTPFS, extensions.Excel)
	if err != nil {
		log.Fatal(err)
	}
	for _, path := range append(programs, files...) {
		fmt.Println(path)
	}
}
