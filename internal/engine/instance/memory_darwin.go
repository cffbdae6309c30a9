package instance

import "golang.org/x/sys/unix"

// machineMemory gives the bytes of memory that the machine has, or 0 if that is unknown.
func machineMemory() int64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	return int64(total)
}

// residentMemory gives the most bytes that this process has held, or 0 if that is unknown.
func residentMemory() int64 {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return usage.Maxrss
}
