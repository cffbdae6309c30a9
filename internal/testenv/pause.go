package testenv

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
)

// Pause freezes a process and all that descend from it, as if their machine had stopped.
func Pause(pid int) (resume func(), err error) {
	signalAll := func(pids []int, signal syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, signal) // It may have ended.
		}
	}
	tree := []int{pid}
	signalAll(tree, syscall.SIGSTOP)
	resume = func() { signalAll(tree, syscall.SIGCONT) }
	table, err := exec.Command("ps", "-A", "-o", "pid=,ppid=").Output()
	if err != nil {
		resume()
		return nil, fmt.Errorf("list processes: %w", err)
	}
	children := map[int][]int{}
	for line := range strings.Lines(string(table)) {
		var child, parent int
		if _, err := fmt.Sscan(line, &child, &parent); err == nil {
			children[parent] = append(children[parent], child)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i]]...)
	}
	signalAll(tree, syscall.SIGSTOP)
	return resume, nil
}
