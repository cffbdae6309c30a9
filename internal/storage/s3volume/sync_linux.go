package s3volume

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFlag is FS_SYNC_FL, which `chattr +S` sets.
const syncFlag = 0x8

// syncEveryWrite makes the kernel do what the gateway does not: put an object on the disk before it is acknowledged.
// On ext4 and XFS, all that is made under a folder inherits the flag.
func syncEveryWrite(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil || flags&syncFlag != 0 {
		return err
	}
	return unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags|syncFlag))
}
