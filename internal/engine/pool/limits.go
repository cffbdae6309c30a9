package pool

import (
	"cmp"
	"runtime"
	"syscall"

	"github.com/millrace/millrace/internal/engine/instance"
)

const (
	// memoryShare leaves room for scripts, the worker, and what DuckDB allocates outside its limit.
	memoryShare = 0.7
	spillShare  = 0.9
	minMemory   = 256 << 20
)

// Fit gives how many engines fit in some memory, up to slots, and the limit of each. wanted is the limit that the settings ask for, or 0.
func Fit(memory int64, slots int, wanted int64) (engines int, each int64) {
	share := max(int64(float64(memory)*memoryShare), minMemory)
	wanted = min(wanted, share)
	engines = min(slots, int(share/cmp.Or(wanted, minMemory)))
	return engines, cmp.Or(wanted, share/int64(engines))
}

// limitsFor divides memory and disk, which fail a run when they are used up.
// Cores are only slower when shared, so a run that is alone may use them all.
func limitsFor(config Config, dir string) instance.Limits {
	slots := int64(config.Slots)
	l := instance.Limits{Memory: config.MemoryLimit}
	if l.Memory == 0 {
		l.Memory = max(int64(float64(instance.MachineMemory())*memoryShare)/slots, minMemory)
	}
	l.Threads = max(min(cmp.Or(config.Threads, runtime.GOMAXPROCS(0)), int(l.Memory/instance.ThreadMemory)), 1)
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) == nil {
		l.Spill = int64(float64(disk.Bavail)*float64(disk.Bsize)*spillShare) / slots
	}
	return l
}
