package engine

import "github.com/millrace/millrace/pkg/assets"

// Verification has a managed script's rows compared with its table's, and not written.
type Verification struct {
	// Snapshot, Since and KeepsRemoved are as in lake.Comparison.
	Snapshot, Since int64
	KeepsRemoved    bool
	// Copies are of a mirror's source table, each as its parts on this machine. With two, only the rows that both have unchanged count.
	Copies [][]string
}

// DeferredTests has a managed script's tests run on its table, and nothing written.
type DeferredTests struct {
	// Snapshots says when to read some tables. The others are read as they are.
	Snapshots map[assets.Asset]int64
}
