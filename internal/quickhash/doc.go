// Package quickhash, once imported, has DuckDB compute SHA-256 with Go's implementation, which uses the processor's instructions for it.
//
// DuckDB hashes each extension to check its signature, and its portable code makes that more than half of a cold start.
// The check itself is untouched. The package does nothing on macOS, whose linker cannot wrap a function.
package quickhash
