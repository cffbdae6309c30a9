package testenv

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
)

const (
	// firstPort is above the fixed ports of the servers that stand in for containers.
	firstPort = 10000
	// enoughPorts covers a run of the whole suite.
	enoughPorts = 2000
)

var (
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

	reserving sync.Mutex
	// reservations keeps the sockets from the garbage collector, which would close them.
	reservations []net.PacketConn
)

// ReserveAddress gives a loopback address for a server that another process will listen on, now or after a restart.
//
// The port is outside the ephemeral range, so the system gives it to no other socket, and no
// test process is given it again for as long as this one lives.
func ReserveAddress() (string, error) {
	ports := serverPorts()
	address, err := reserve(len(ports), func(i int) netip.AddrPort { return netip.AddrPortFrom(loopback, ports[i]) })
	return address.String(), err
}

// ReserveHost gives an address in 127.0.0.0/8 that no other test has, for a server whose ports are fixed. Only Linux answers on it.
func ReserveHost() (string, error) {
	const each = 250
	address, err := reserve(each*each, func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i / each), byte(1 + i%each)}), firstPort)
	})
	return address.Addr().String(), err
}

func freePort() (string, error) {
	address, err := ReserveAddress()
	return portOf(address), err
}

// reserve locks one of the candidates by binding it for UDP. That leaves it free for TCP,
// holds against every user and checkout, and ends with the process however that ends.
func reserve(count int, candidate func(int) netip.AddrPort) (netip.AddrPort, error) {
	reserving.Lock()
	defer reserving.Unlock()
	var last error
	// A random start avoids the ports of a process that has just ended, whose servers may still be stopping.
	for i, start := 0, rand.IntN(count); i < count; i++ {
		address := candidate((start + i) % count)
		lock, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
		if err == nil {
			if err = checkUnused(address); err == nil {
				reservations = append(reservations, lock)
				return address, nil
			}
			_ = lock.Close()
		}
		last = err
	}
	return netip.AddrPort{}, fmt.Errorf("no loopback address is left for a test server: %w", last)
}

// checkUnused finds a program that is no test and listens there.
func checkUnused(address netip.AddrPort) error {
	// A child that was forked meanwhile would keep the probe, and so the port, until its exec.
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	probe, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(probe)
	return syscall.Bind(probe, &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())})
}

// serverPorts lists the ports outside the ephemeral range, or all of them on a system whose range leaves too few.
var serverPorts = sync.OnceValue(func() []uint16 {
	var all []uint16
	for port := firstPort; port <= math.MaxUint16; port++ {
		all = append(all, uint16(port))
	}
	low, high := ephemeralRange()
	if outside := slices.DeleteFunc(slices.Clone(all), func(port uint16) bool { return low <= port && port <= high }); len(outside) >= enoughPorts {
		return outside
	}
	fmt.Fprintln(os.Stderr, "testenv: net.ipv4.ip_local_port_range leaves too few ports for test servers, so another socket may take one")
	return all
})

// ephemeralRange gives the ports that the system picks from, for outgoing connections and for port 0.
func ephemeralRange() (low, high uint16) {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &low, &high); err != nil {
		return 32768, math.MaxUint16 // This covers the defaults of Linux and macOS.
	}
	return low, high
}
