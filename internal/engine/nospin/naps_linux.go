package nospin

// #cgo LDFLAGS: -Wl,--wrap=_ZN6duckdb8Executor11ExecuteTaskEb
// unsigned long millrace_naps(void);
import "C"

import _ "github.com/duckdb/duckdb-go/v2" // It holds the function that is wrapped.

// naps counts the times that a thread has slept.
func naps() uint64 { return uint64(C.millrace_naps()) }
