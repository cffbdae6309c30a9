package storage

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func changeTime(stat fs.FileInfo) time.Time {
	return time.Unix(stat.Sys().(*syscall.Stat_t).Ctim.Unix())
}

// networkFileSystems refuse a lease for reasons of their own.
var networkFileSystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}

// hasWriter asks for a read lease, which the kernel refuses while any process has the file open
// for writing. It answers only the file's owner and root. Closing the file ends the lease.
func hasWriter(name string) bool {
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	var system unix.Statfs_t
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	return errors.Is(err, unix.EAGAIN) && unix.Fstatfs(int(file.Fd()), &system) == nil && !slices.Contains(networkFileSystems, uint32(system.Type))
}
