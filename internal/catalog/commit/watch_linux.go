package commit

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// largeFolder is the size of a folder's own list, about 1,000 names, from which a watch costs less than a listing.
const largeFolder = 64 << 10

// folderWatch is an inotify instance on one folder. The kernel queues an event before the call that caused it returns.
type folderWatch struct{ fd int }

// watchFolder gives nil if the folder is better listed, or cannot be watched.
func watchFolder(dir string) *folderWatch {
	if info, err := os.Stat(dir); err != nil || info.Size() < largeFolder || !isLeaf(info) {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	w := &folderWatch{fd}
	if _, err := unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO); err != nil {
		w.stop()
		return nil
	}
	return w
}

// newFiles names the files that the folder has gained. It gives none if that may not be all that is new in it.
func (w *folderWatch) newFiles() (names []string) {
	if w == nil {
		return nil
	}
	buffer := make([]byte, 16<<10)
	for {
		size, err := unix.Read(w.fd, buffer)
		if errors.Is(err, syscall.EAGAIN) {
			return names
		} else if err != nil {
			return nil
		}
		for events := buffer[:size]; len(events) > 0; {
			var event unix.InotifyEvent
			head, err := binary.Decode(events, binary.NativeEndian, &event)
			// Anything else is a subfolder, an overflow of the queue or the end of the watch.
			if err != nil || event.Mask != unix.IN_CREATE && event.Mask != unix.IN_MOVED_TO {
				return nil
			}
			end := head + int(event.Len)
			names, events = append(names, string(bytes.TrimRight(events[head:end], "\x00"))), events[end:]
		}
	}
}

// stop does not wait, since the kernel takes milliseconds to close an instance.
func (w *folderWatch) stop() {
	if w != nil {
		go func() { _ = unix.Close(w.fd) }()
	}
}
