package testenv

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"
)

func TestAReservedPortIsNoneThatTheSystemHandsOut(t *testing.T) {
	low, high := ephemeralRange()
	seen := map[string]bool{}
	for range 200 {
		chosen := Must(net.Listen("tcp", "127.0.0.1:0"))
		if port := netip.MustParseAddrPort(chosen.Addr().String()).Port(); port < low || port > high {
			t.Fatalf("the system chose %d, outside %d to %d", port, low, high)
		}
		_ = chosen.Close()

		address := orFail(t, ReserveAddress)
		if port := netip.MustParseAddrPort(address).Port(); seen[address] || low <= port && port <= high {
			t.Fatalf("%s was given before, or is within %d to %d", address, low, high)
		}
		seen[address] = true
		_ = orFail(t, func() (net.Listener, error) { return net.Listen("tcp", address) }).Close()
	}
}

func reserveExactly(address string) error {
	_, err := reserve(1, func(int) netip.AddrPort { return netip.MustParseAddrPort(address) })
	return err
}

func TestAnotherProcessCannotReserveThePortOfAServerThatIsDown(t *testing.T) {
	const variable = "MILLRACE_TEST_RESERVED"
	if address := os.Getenv(variable); address != "" {
		if reserveExactly(address) == nil {
			t.Fatalf("%s was reserved twice", address)
		}
		return
	}
	other := exec.Command(os.Args[0], "-test.run", fmt.Sprintf("^%s$", t.Name()))
	other.Env = append(os.Environ(), variable+"="+orFail(t, ReserveAddress))
	if output, err := other.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func TestAPortThatAnotherProgramListensOnIsPassedOver(t *testing.T) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	if reserveExactly(listener.Addr().String()) == nil {
		t.Errorf("%s was reserved", listener.Addr())
	}
}
