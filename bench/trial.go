package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const memoryPoll = 20 * time.Millisecond

// trial is one go at a piece of work. It adds up the time of the commands that it runs.
type trial struct {
	round int
	// watched is set if memory is sampled, which slows the work.
	watched bool
	took    time.Duration
	// peak is in MiB.
	peak int
}

func (t *trial) run(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began, err := time.Now(), cmd.Start()
	if err == nil {
		stop := t.watch(cmd.Process.Pid)
		err = cmd.Wait()
		t.took += time.Since(began)
		stop()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%.4000s%.4000s", cmd, err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

// untimed runs a command that is no part of the work.
func untimed(cmd *exec.Cmd) (string, error) { return new(trial).run(cmd) }

func (t *trial) watch(pid int) (stop func()) {
	if !t.watched {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		for {
			t.peak = max(t.peak, memoryOf(pid))
			select {
			case done <- struct{}{}:
				return
			case <-time.After(memoryPoll):
			}
		}
	}()
	return func() { <-done }
}

// processTree gives a process and its descendants, each with the fields of its stat file that follow its name. It needs Linux.
func processTree(root int) map[int][]string {
	stats, children := map[int][]string{}, map[string][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // It may have ended.
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 14 {
			stats[pid], children[fields[1]] = fields, append(children[fields[1]], pid)
		}
	}
	found := map[int][]string{}
	for queue := []int{root}; len(queue) > 0; queue = queue[1:] {
		if stats[queue[0]] != nil {
			found[queue[0]], queue = stats[queue[0]], append(queue, children[strconv.Itoa(queue[0])]...)
		}
	}
	return found
}

// memoryOf adds up the proportional set sizes of a process tree, in MiB, so that a page that several share counts once.
func memoryOf(root int) int {
	total := 0
	for pid := range processTree(root) {
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		_, size, _ := strings.Cut(string(rollup), "\nPss:")
		var kibibytes int
		if _, err := fmt.Sscan(size, &kibibytes); err == nil {
			total += kibibytes
		}
	}
	return total >> 10
}

// processorTimeOf includes that of children which have ended.
func processorTimeOf(root int) (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, stat := range processTree(root) {
		for _, field := range stat[11:15] {
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}
