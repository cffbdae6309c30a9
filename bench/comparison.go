package main

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"time"
)

// The rounds before these are not timed.
const (
	warmingRound = iota
	memoryRound
	firstTimedRound
)

// comparison is one piece of work, which Millrace and others do in turn. Millrace is the first.
type comparison struct {
	name string
	// before, if set, prepares a round for all.
	before     func(round int) error
	contenders []*contender
}

// contender is one way of doing the work.
type contender struct {
	name string
	// work gives a digest of its result, which must be the same for all.
	work func(t *trial) (string, error)
	// maxSlowdown is the most that Millrace's time may be, as a multiple of this one's, and minSpeedup how many times as fast it must be.
	maxSlowdown, minSpeedup float64
	// slow is set for one that has a single round, and no figure for memory.
	slow bool

	times []time.Duration
	peak  int
}

func (r comparison) run(table io.Writer) error {
	for round := range firstTimedRound + *rounds {
		if r.before != nil {
			if err := r.before(round); err != nil {
				return err
			}
		}
		var want string
		for i, c := range r.contenders {
			if c.slow && round != firstTimedRound {
				continue
			}
			t := &trial{round: round, watched: round == memoryRound}
			got, err := c.work(t)
			if i == 0 {
				want = got
			}
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			} else if got != want || got == "" {
				return fmt.Errorf("the result of %s is %q, and Millrace's %q", c.name, got, want)
			}
			if c.peak = max(c.peak, t.peak); round >= firstTimedRound {
				c.times = append(c.times, t.took)
			}
		}
	}
	return r.report(table)
}

func (r comparison) finished() bool {
	return len(r.contenders) > 0 && len(r.contenders[0].times) == *rounds
}

func (r comparison) report(table io.Writer) (missed error) {
	fmt.Fprintf(table, "%s\tTIME\tPEAK MEMORY\tMILLRACE\tTARGET\n", r.name)
	ours, _ := summarise(r.contenders[0].times)
	for _, c := range r.contenders {
		theirs, text := summarise(c.times)
		ratio, memory, relative, target := ours.Seconds()/theirs.Seconds(), "", "", ""
		if c.peak > 0 {
			memory = fmt.Sprint(c.peak, " MiB")
		}
		switch {
		case c.maxSlowdown > 0:
			relative, target = fmt.Sprintf("takes %.2f times as long", ratio), fmt.Sprint("at most ", c.maxSlowdown)
		case c != r.contenders[0]:
			relative = fmt.Sprintf("is %.2f times as fast", 1/ratio)
		}
		if c.minSpeedup > 0 {
			target = fmt.Sprint("at least ", c.minSpeedup)
		}
		if c.maxSlowdown > 0 && ratio > c.maxSlowdown || ratio*c.minSpeedup > 1 {
			missed = errors.Join(missed, fmt.Errorf("the target against %s was missed", c.name))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", c.name, text, memory, relative, target)
	}
	return missed
}

func summarise(times []time.Duration) (median time.Duration, text string) {
	times = slices.Sorted(slices.Values(times))
	median = times[len(times)/2]
	return median, fmt.Sprintf("%d ms (%d to %d)", median.Milliseconds(), times[0].Milliseconds(), times[len(times)-1].Milliseconds())
}

// drawChart gives each comparison its own scale. It has a background, so that it reads on a dark page too.
func drawChart(comparisons []comparison) []byte {
	const width, left, longest, line = 760, 215, 460.0, 22
	var body bytes.Buffer
	y := 0
	for _, r := range comparisons {
		y += line + 10
		fmt.Fprintf(&body, "<text x=\"12\" y=\"%d\" font-weight=\"600\">%s</text>\n", y, html.EscapeString(r.name))
		most := 0.0
		for _, c := range r.contenders {
			if median, _ := summarise(c.times); !c.slow {
				most = max(most, median.Seconds())
			}
		}
		for _, c := range r.contenders {
			if c.slow {
				continue
			}
			median, _ := summarise(c.times)
			length, colour := longest*median.Seconds()/most, "#97a3b2"
			if strings.HasPrefix(c.name, "Millrace") {
				colour = "#0b6e8a"
			}
			y += line
			fmt.Fprintf(&body, "<text x=\"24\" y=\"%d\">%s</text><rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"14\" rx=\"3\" fill=\"%s\"/><text x=\"%.0f\" y=\"%[1]d\">%.2[8]f s</text>\n",
				y, html.EscapeString(c.name), left, y-12, length, colour, left+length+6, median.Seconds())
		}
	}
	return fmt.Appendf(nil, "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#18222e\">\n"+
		"<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n", width, y+line, &body)
}
