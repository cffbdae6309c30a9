package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

var steadyFor = flag.Duration("steady", 10*time.Minute, "how long the steady stream of changes lasts")

const (
	// steadyTick is how often the source commits.
	steadyTick = 50 * time.Millisecond
	// freshWithin is two of the default batch windows, and a second.
	freshWithin = 2*200*time.Millisecond + time.Second
	// steadyGrowth is the most that the median delay may grow, which allows for the machine's own changes of speed.
	steadyGrowth = 1.25
	// updatesReach is how many of the latest rows an update may fall among.
	updatesReach = 100_000
)

// commit says that the rows up to an id were in the source, or could be read in the lake, at a time.
type commit struct {
	through int
	at      time.Time
}

// steadyCapture changes the source at a tenth of pg_recvlogical's rate, and sees how soon a query finds each change.
func steadyCapture(ctx context.Context, w workspace, table io.Writer) error {
	m, err := newMirror(ctx, w)
	if err != nil {
		return err
	}
	bare := new(trial)
	if err := errors.Join(m.fillBacklog(ctx), m.receiveBare(ctx, bare), m.reset(ctx), m.catchUp(ctx, new(trial), 0)); err != nil {
		return err
	}
	updates := int(backlogRows / 10 * steadyTick / bare.took / 3)
	d, err := m.serve()
	if err != nil {
		return err
	}
	ticks, began, lake := int(*steadyFor/steadyTick), time.Now(), m.catalog()
	defer lake.close()
	made, seen, err := m.changeSteadily(ctx, 0, ticks, updates, func(ctx context.Context, last int) ([]commit, error) { return watchCommits(ctx, d, lake, last) })
	if err := errors.Join(d.stop(err), m.checkMirror(ctx)); err != nil {
		return err
	}
	return reportDelays(table, int(float64(3*updates*ticks)/made[ticks-1].at.Sub(began).Seconds()), made, seen)
}

// changeSteadily commits, at each tick, some updates and twice as many inserts to a table that has so many rows. watch follows them up to the last id.
func (m mirror) changeSteadily(ctx context.Context, rows, ticks, updates int, watch func(ctx context.Context, last int) ([]commit, error)) (made, seen []commit, err error) {
	tasks, alive := errgroup.WithContext(ctx)
	began := time.Now()
	tasks.Go(func() error {
		for n := range ticks {
			time.Sleep(time.Until(began.Add(time.Duration(n) * steadyTick)))
			last := rows + (n+1)*2*updates
			change := fmt.Sprintf(insertOrders+"; UPDATE orders SET amount = amount + 1 WHERE id = ANY (ARRAY(SELECT %[2]d - floor(random() * %d)::bigint FROM generate_series(1, %d)))",
				last-2*updates+1, last, min(last, updatesReach), updates)
			if err := m.exec(alive, change); err != nil {
				return err
			}
			made = append(made, commit{last, time.Now()})
		}
		return nil
	})
	tasks.Go(func() (err error) {
		seen, err = watch(alive, rows+ticks*2*updates)
		return err
	})
	err = tasks.Wait()
	return made, seen, err
}

// watchCommits reads the highest id from the catalog's own statistics, because a query for it would take a core.
func watchCommits(ctx context.Context, d *dev, lake catalog, last int) ([]commit, error) {
	seen, err := watchHighest(ctx, lake, "SELECT coalesce(max(CAST(max_value AS INTEGER)), 0) FROM ducklake_table_column_stats WHERE column_id = 1", last, catalogPoll)
	if err != nil {
		return nil, err
	}
	var answer struct{ Rows []struct{ N int } }
	_, err = exchange(ctx, http.MethodPost, d.routes+"/query", `{"sql": "SELECT max(id) AS n FROM orders"}`, &answer)
	if err == nil && answer.Rows[0].N != last {
		err = fmt.Errorf("the catalog has the id %d, but a query finds %d", last, answer.Rows[0].N)
	}
	return seen, err
}

// watchHighest notes when a query of the catalog first gives each id, up to the last.
func watchHighest(ctx context.Context, lake catalog, query string, last int, poll time.Duration) (seen []commit, err error) {
	for through, moved := 0, time.Now(); through < last; time.Sleep(poll) {
		if now := lake.queryInt(ctx, query); now > through {
			through, moved = now, time.Now()
			seen = append(seen, commit{now, moved})
		} else if ctx.Err() != nil || time.Since(moved) > 2*time.Minute {
			return nil, errors.Join(ctx.Err(), errors.New("the lake has stopped following"))
		}
	}
	return seen, nil
}

func delaysOf(made, seen []commit) (delays []time.Duration) {
	for _, c := range made {
		i, _ := slices.BinarySearchFunc(seen, c.through, func(s commit, through int) int { return s.through - through })
		delays = append(delays, seen[i].at.Sub(c.at))
	}
	return delays
}

func reportDelays(table io.Writer, rate int, made, seen []commit) (missed error) {
	delays := delaysOf(made, seen)
	fmt.Fprintf(table, "%d changes a second, for %s\tMEDIAN DELAY\t99%% WITHIN\tTARGET\n", rate, *steadyFor)
	fifth := len(delays) / 5
	var medians [3]time.Duration
	for i, part := range [][]time.Duration{delays, delays[:fifth], delays[4*fifth:]} {
		name, sorted := []string{"all", "the first fifth", "the last fifth"}[i], slices.Sorted(slices.Values(part))
		most := sorted[len(sorted)*99/100]
		medians[i] = sorted[len(sorted)/2]
		fmt.Fprintf(table, "%s\t%d ms\t%d ms\t%s\n", name, medians[i].Milliseconds(), most.Milliseconds(), freshWithin)
		if most > freshWithin {
			missed = errors.Join(missed, fmt.Errorf("%s of the changes missed the target", name))
		}
	}
	growth := medians[2].Seconds() / medians[1].Seconds()
	if fmt.Fprintf(table, "growth\t%.2f\t\tat most %v\n", growth, steadyGrowth); growth > steadyGrowth {
		missed = errors.Join(missed, errors.New("the delay grows"))
	}
	return missed
}
