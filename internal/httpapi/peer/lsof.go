package peer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const lsofTimeout = 30 * time.Second

// lsofSlots keeps a flood of connections from starting a process each.
var lsofSlots = make(chan struct{}, 4)

// listedByLsof reports whether a process of the user has the client's end of a connection open.
// It serves macOS, whose kernel has no public call for the owner of a TCP socket.
func listedByLsof(program string, uid int, client, server netip.AddrPort) (bool, error) {
	lsofSlots <- struct{}{}
	defer func() { <-lsofSlots }()
	ctx, cancel := context.WithTimeout(context.Background(), lsofTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, program, "-n", "-P", "-w", "-a", "-u", strconv.Itoa(uid), fmt.Sprintf("-iTCP:%d", client.Port()), "-Fn").Output()
	// The status is 1 when nothing matches.
	if exit, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || exit.ExitCode() != 1) {
		return false, fmt.Errorf("run %s: %w", program, err)
	}
	// The server's own end is listed too, with the addresses the other way round.
	return slices.Contains(strings.Split(string(output), "\n"), fmt.Sprintf("n%s->%s", client, server)), nil
}
