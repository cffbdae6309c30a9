// Package quickhash has DuckDB compute SHA-256 with the implementation in Go, which uses the processor's instructions. Importing it is enough.
//
// DuckDB hashes each extension to check its signature, and its portable code makes that more than half of a cold start.
// The check itself is untouched. The package does nothing on macOS, whose linker cannot wrap a function.
package quickhash
