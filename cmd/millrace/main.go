// Command millrace builds, runs and inspects pipelines, on this machine or on a fleet.
package main

import (
	"os"

	"github.com/millrace/millrace/internal/cli"
	"github.com/millrace/millrace/internal/engine/pool"
)

func main() {
	pool.RunIfChild()
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
