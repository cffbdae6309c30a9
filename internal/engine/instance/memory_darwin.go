package instance

import "golang.org/x/sys/unix"

// MachineMemory gives the bytes of memory that the machine has, or 0 if that is unknown.
func MachineMemory() int64 {
	total, _ := unix.SysctlUint64("hw.memsize")
	return int64(total)
}

// ResidentMemory gives the most bytes that this process has held, or 0 if that is unknown.
func ResidentMemory() int64 {
	var usage unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return usage.Maxrss
}
