// Package faults lets a test build kill itself at a named point, or do without a safeguard.
// In any other build it does nothing.
package faults

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// LinkerFlag makes a test build.
const LinkerFlag = "-X github.com/millrace/millrace/internal/faults.build=test"

// Variable holds a point's name, then a colon and how many times to pass it before the kill; or a safeguard's name.
const Variable = "MILLRACE_FAULT"

// The points at which a source can be killed.
const (
	BeforeHandOff = "before-hand-off"
	AfterHandOff  = "after-hand-off"
	BeforeAck     = "before-ack"
	AfterAck      = "after-ack"
)

// The safeguards that a test build can do without.
const (
	NoReceiptCheck = "no-receipt-check"
	NoCommitGuard  = "no-commit-guard"
	// NoComparison judges each table by its own runs alone.
	NoComparison = "no-comparison"
)

var (
	build  string
	passed atomic.Int64
	armed  = sync.OnceValues(func() (string, int64) {
		point, count, _ := strings.Cut(os.Getenv(Variable), ":")
		skip, _ := strconv.ParseInt(count, 10, 64)
		return point, skip
	})
)

// Pass marks a point. It kills the process if Variable names the point, and its count is used up.
func Pass(point string) {
	if name, skip := armed(); build == "test" && name == point && passed.Add(1) > skip {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// Armed is the point or the safeguard that Variable names. It is empty except in a test build.
func Armed() string {
	if name, _ := armed(); build == "test" {
		return name
	}
	return ""
}

// IsTestBuild reports whether this is a test build.
func IsTestBuild() bool { return build == "test" }

// MarkTestBuild makes a package's test binary count as one.
func MarkTestBuild() { build = "test" }
