//go:build !linux

package peer

import "net/netip"

// belongsTo names lsof by the path that macOS gives it, so that PATH does not matter.
func belongsTo(uid int, client, server netip.AddrPort) (bool, error) {
	return listedByLsof("/usr/sbin/lsof", uid, client, server)
}
