#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
	// This is PendingExecutionResult::NO_TASKS_AVAILABLE.
	no_tasks = 4,
	// Most waits of a small statement end within this many polls, and a nap would prolong them.
	eager_polls = 200,
	nap_nanoseconds = 100000,
};

static atomic_ulong naps;

unsigned long millrace_naps(void) { return naps; }

// This is duckdb::Executor::ExecuteTask. If DuckDB renames it, the link fails.
uint8_t __real__ZN6duckdb8Executor11ExecuteTaskEb(void *executor, bool dry_run);

// The linker sends DuckDB's calls here.
uint8_t __wrap__ZN6duckdb8Executor11ExecuteTaskEb(void *executor, bool dry_run) {
	static _Thread_local int polls;
	uint8_t state = __real__ZN6duckdb8Executor11ExecuteTaskEb(executor, dry_run);
	if (state != no_tasks) {
		polls = 0;
	} else if (polls < eager_polls) {
		polls++;
	} else {
		naps++;
		nanosleep(&(struct timespec){.tv_nsec = nap_nanoseconds}, NULL);
	}
	return state;
}
