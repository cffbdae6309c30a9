package engine

// Verification has a managed script's rows compared with its table's, and not written.
type Verification struct {
	// Snapshot, Since and KeepsRemoved are as in lake.Comparison.
	Snapshot, Since int64
	KeepsRemoved    bool
	// Copies are of a mirror's source table, each as its parts on this machine. With two, only the rows that both have unchanged count.
	Copies [][]string
}
