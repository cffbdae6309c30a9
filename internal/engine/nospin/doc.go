// Package nospin has a thread sleep while it waits for DuckDB's other threads. Importing it is enough.
//
// The thread that runs a statement polls for its end without a pause. Beside a source or another
// engine, that takes a core from real work. The package does nothing on macOS, whose linker cannot wrap a function.
package nospin
