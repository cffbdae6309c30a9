package peer

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// socket is what the kernel knows of the client's end. Its inode is 0 if there is none, or no process has it open.
type socket struct{ uid, inode uint64 }

// belongsTo also admits root, who could read the token anyway.
func belongsTo(uid int, client, server netip.AddrPort) (bool, error) {
	found, err := fromSockDiag(client, server)
	if err != nil {
		// Some kernels and sandboxes lack sock_diag. The table in /proc says the same, but is read whole.
		found, err = fromProc(client, server)
	}
	// A socket that has been closed is listed as root's, whoever sent from it.
	return found.inode != 0 && (found.uid == uint64(uid) || found.uid == 0), err
}

// socketID, diagRequest and diagReply are the structures of sock_diag(7) and linux/inet_diag.h.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		Header                                     unix.NlMsghdr
		Family, State, Timer, Retransmits          uint8
		ID                                         socketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

func fromSockDiag(client, server netip.AddrPort) (socket, error) {
	const all = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: all, ID: socketID{Cookie: [2]uint32{all, all}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if client.Addr().Is6() {
		request.Family = unix.AF_INET6
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], client.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], server.Port())
	copy(request.ID.Source[:], client.Addr().AsSlice())
	copy(request.ID.Destination[:], server.Addr().AsSlice())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return socket{}, err
	}
	link := os.NewFile(uintptr(fd), "sock_diag")
	defer link.Close()
	if err := binary.Write(link, binary.NativeEndian, request); err != nil {
		return socket{}, err
	}
	var reply diagReply
	// The kernel has answered by the time that the write returns. One read takes the start of the answer, and drops the rest.
	message := make([]byte, binary.Size(reply))
	if _, err := unix.Read(fd, message); err != nil {
		return socket{}, err
	}
	if _, err := binary.Decode(message, binary.NativeEndian, &reply); err != nil {
		return socket{}, err
	}
	// For want of the connection, the kernel gives a listener on the client's port.
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.ID.DestinationPort != request.ID.DestinationPort {
		return socket{}, errors.New("sock_diag did not find the connection")
	}
	return socket{uid: uint64(reply.UID), inode: uint64(reply.Inode)}, nil
}

func fromProc(client, server netip.AddrPort) (socket, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return socket{}, err
	}
	is := func(ip net.IP, port uint64, want netip.AddrPort) bool {
		return port == uint64(want.Port()) && ip.Equal(want.Addr().AsSlice())
	}
	// An IPv6 socket may be connected to an IPv4 address.
	for _, table := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // It is for where netlink fails.
		rows, err := table()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return socket{}, err
		}
		for _, row := range rows {
			if is(row.LocalAddr, row.LocalPort, client) && is(row.RemAddr, row.RemPort, server) {
				return socket{uid: row.UID, inode: row.Inode}, nil
			}
		}
	}
	return socket{}, nil
}
