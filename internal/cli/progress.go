package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/millrace/millrace/pkg/jobs"
)

// progress keeps the latest record of each run, and shows changes as they come.
type progress struct {
	screen *screen
	// live redraws a line for each node. Otherwise each change is printed once.
	live bool
	// nodes are the scripts to draw, in order.
	nodes  []string
	latest map[string]int
	runs   []jobs.Run
	byID   map[string]int
	frame  int
	// steps is how many runs of the first node make up a backfill or a replay, and stepsDone how many have ended.
	steps, stepsDone int
}

func newProgress(s *screen, live bool, nodes []string, steps int) *progress {
	p := &progress{screen: s, live: live, nodes: slices.Clone(nodes), latest: map[string]int{}, byID: map[string]int{}, steps: steps}
	for _, node := range nodes {
		p.latest[node] = -1
	}
	return p
}

func (p *progress) update(changed []jobs.Run) {
	stepsBefore := p.stepsDone
	for _, r := range changed {
		i, seen := p.byID[r.ID]
		if !seen {
			i, p.runs = len(p.runs), append(p.runs, jobs.Run{})
			p.byID[r.ID] = i
		}
		if _, drawn := p.latest[r.Script]; !drawn {
			p.nodes = append(p.nodes, r.Script)
			p.latest[r.Script] = i
		}
		before := p.runs[i]
		p.runs[i], p.latest[r.Script] = r, max(i, p.latest[r.Script])
		if p.steps > 0 && r.Script == p.nodes[0] && r.Status.Final() && (!seen || !before.Status.Final()) {
			p.stepsDone++
		}
		if isNews := before.Status != r.Status || before.Note != r.Note; isNews && !p.live && p.shouldPrint(r) {
			fmt.Fprintln(p.screen, oneLine(eventLine(r)))
		}
	}
	if !p.live && p.stepsDone > stepsBefore {
		fmt.Fprintln(p.screen, p.bar())
	}
	if p.live {
		p.frame++
		p.screen.show(p.lines())
	}
}

// shouldPrint leaves the ordinary runs of a backfill to its bar.
func (p *progress) shouldPrint(r jobs.Run) bool {
	if p.steps > 0 && (r.Status == jobs.StatusRunning || r.Status == jobs.StatusSucceeded) {
		return false
	}
	return r.Status != jobs.StatusQueued || r.Note != ""
}

func (p *progress) bar() string {
	const width = 30
	done := min(p.stepsDone, p.steps)
	filled := width * done / p.steps
	return fmt.Sprintf("[%s%s] %d of %d", strings.Repeat("#", filled), strings.Repeat("-", width-filled), done, p.steps)
}

func eventLine(r jobs.Run) string {
	line := fmt.Sprintf("%s %s", nameOf(r), statusText(r))
	if r.Status.Final() && elapsed(r) != "" {
		line += " in " + elapsed(r)
	}
	return line + ": " + detailOf(r)
}

var marks = map[jobs.Status]string{
	jobs.StatusQueued: "·", jobs.StatusRetrying: "↻", jobs.StatusSucceeded: "✓",
	jobs.StatusFailed: "✗", jobs.StatusCancelled: "✗", jobs.StatusSkipped: "-",
}

var spinner = []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")

// lines draws the nodes. If they do not fit, it shows those around the first that has not ended.
func (p *progress) lines() []string {
	width, ended, firstOpen := 0, 0, len(p.nodes)
	for i, node := range p.nodes {
		width = max(width, len([]rune(node)))
		if latest := p.latest[node]; latest >= 0 && p.runs[latest].Status.Final() {
			ended++
		} else {
			firstOpen = min(firstOpen, i)
		}
	}
	_, height := p.screen.size()
	room := min(len(p.nodes), height-2)
	first := max(0, min(firstOpen-room/4, len(p.nodes)-room))
	var lines []string
	for _, node := range p.nodes[first : first+room] {
		line := fmt.Sprintf("  %-*s  waiting", width, node)
		if latest := p.latest[node]; latest >= 0 {
			r := p.runs[latest]
			mark := marks[r.Status]
			if r.Status == jobs.StatusRunning {
				mark = string(spinner[p.frame%len(spinner)])
			}
			line = fmt.Sprintf("%s %-*s  %-9s %7s  %s", mark, width, node, statusText(r), elapsed(r), strings.TrimSpace(r.Partition+" "+detailOf(r)))
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	if p.steps > 0 {
		return append(lines, p.bar())
	}
	return append(lines, fmt.Sprintf("%d of %s done", ended, count(len(p.nodes), "node")))
}

func (p *progress) finish() {
	if p.live {
		p.screen.show(nil)
	}
}

// screen is standard error, with a block of live lines that stays below whatever else is printed.
type screen struct {
	mu    sync.Mutex
	out   io.Writer
	block []string
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := io.WriteString(s.out, s.erase()+string(p)+strings.Join(s.block, ""))
	return len(p), err
}

// show replaces the live lines. Each is cut to the terminal's width, since a wrapped line could not be erased.
func (s *screen) show(lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	width, _ := s.size()
	erase := s.erase()
	s.block = nil
	for _, line := range lines {
		runes := []rune(oneLine(line))
		s.block = append(s.block, string(runes[:min(len(runes), width-1)])+"\n")
	}
	fmt.Fprint(s.out, erase+strings.Join(s.block, ""))
}

func (s *screen) erase() string {
	if len(s.block) == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", len(s.block))
}

func (s *screen) size() (width, height int) {
	if file, ok := s.out.(*os.File); ok {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 1 && height > 3 {
			return width, height
		}
	}
	return 80, 24
}
