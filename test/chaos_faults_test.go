package test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// fault is one way to harm the fleet. inject returns the function that ends it, or nil if it found no target.
type fault struct {
	kind, name string
	stage      stage
	inject     func(*rand.Rand) (heal func())
}

// stage orders the faults of a round, since some need a fleet that still works.
type stage int

const (
	// beforeOthers needs servers that answer, to copy them.
	beforeOthers stage = iota
	atCommit
	byCommand
	atAnyTime
)

// victim is a process that can be harmed in each way.
type victim struct {
	id          any
	kill, start func() error
	pause       func() (resume func(), err error)
	// relays carry its connections. A dispatcher or a worker is cut off from NATS alone, and so can still write the lake.
	relays []*testenv.Relay
}

func serverVictim(b *testenv.Server, relays []*testenv.Relay) victim {
	return victim{b, b.Kill, b.Start, b.Pause, relays}
}

func (m *member) victim() victim {
	return victim{
		id: m, relays: m.links,
		kill: func() error { m.kill(); return nil }, start: func() error { m.start(); return nil },
		pause: func() (func(), error) { return testenv.Pause(m.cmd.Process.Pid) },
	}
}

func (c *chaos) killing(v victim) (heal func()) {
	noError(c.t, v.kill())
	return func() { noError(c.t, v.start()) }
}

func (c *chaos) pausing(v victim) (heal func()) {
	resume, err := v.pause()
	noError(c.t, err)
	return resume
}

func severing(how func(*testenv.Relay)) func(victim) func() {
	return func(v victim) func() {
		for _, relay := range v.relays {
			how(relay)
		}
		return func() {
			for _, relay := range v.relays {
				relay.Heal()
			}
		}
	}
}

// victims gives the candidates of each role as they are at the time.
func (c *chaos) victims(role string) (all []victim) {
	switch role {
	case "Postgres":
		return []victim{serverVictim(c.postgres.Server, c.postgres.relays)}
	case "the source":
		return []victim{serverVictim(c.sourceServer.Server, c.sourceServer.relays)}
	case "Kafka":
		return []victim{serverVictim(c.kafka.Server, nil)}
	case "S3":
		return []victim{serverVictim(c.s3.Server, c.s3.relays)}
	case "a NATS server":
		for i, node := range c.nodes {
			relays := slices.Clone(node.Routes)
			for _, m := range slices.Concat(c.dispatchers, c.workers) {
				relays = append(relays, m.links[i])
			}
			all = append(all, serverVictim(node.Server, relays))
		}
	case "a worker":
		for _, m := range c.workers {
			all = append(all, m.victim())
		}
	default:
		for _, m := range c.dispatchers {
			if m.leads() == (role == "the leader") {
				all = append(all, m.victim())
			}
		}
	}
	return all
}

// against harms one of a role that the round has not yet harmed.
func (c *chaos) against(role string, harm func(victim) func()) func(*rand.Rand) func() {
	return func(random *rand.Rand) func() {
		unharmed := slices.DeleteFunc(c.victims(role), func(v victim) bool { return c.busy[v.id] })
		if len(unharmed) == 0 {
			return nil
		}
		v := unharmed[random.IntN(len(unharmed))]
		c.busy[v.id] = true
		return harm(v)
	}
}

func (c *chaos) everyFault() []fault {
	all := []fault{
		{"deploy", "deploy", byCommand, func(*rand.Rand) func() { c.write(c.pipeline()); return c.command("deploy") }},
		{"deploy", "deploy", byCommand, func(*rand.Rand) func() { c.write(c.pipeline()); return c.command("deploy") }},
		{"maintenance", "compact the lake", byCommand, func(*rand.Rand) func() { return c.command("ducklake", "maintain") }},
		{"kill", "kill the standby", atAnyTime, c.against("the standby", c.killing)},
	}
	for _, role := range []string{"the leader", "a worker"} {
		all = append(all, fault{"drain", "stop " + role + " with SIGTERM", atAnyTime, c.against(role, c.draining)})
	}
	for _, role := range []string{"a NATS server", "a NATS server", "the leader", "a worker", "Postgres", "the source", "S3"} {
		all = append(all,
			fault{"kill", "kill " + role, atAnyTime, c.against(role, c.killing)},
			fault{"pause", "pause " + role, atAnyTime, c.against(role, c.pausing)},
			fault{"cut", "cut off " + role, atAnyTime, c.against(role, severing((*testenv.Relay).Cut))},
			fault{"stall", "silently cut off " + role, atAnyTime, c.against(role, severing((*testenv.Relay).Stall))})
	}
	return slices.Concat(all, c.commitFaults("events"), c.commitFaults("clicks"), c.commitFaults("items"))
}

// draining starts the successor while the old process may still be at work, as a rolling upgrade does.
func (c *chaos) draining(v victim) (heal func()) {
	m := v.id.(*member)
	old := m.process
	if !strings.Contains(old.stderr.String(), "\n") {
		return nil // It may not handle signals yet.
	}
	old.signal(syscall.SIGTERM)
	return func() {
		if m.address != "" {
			old.expectExit(0) // The successor needs its port.
		}
		m.start()
		c.pending = append(c.pending, func() { old.expectExit(0) })
	}
}

// command lets a command meet the round's other faults, and repeats it afterwards if they defeated it.
func (c *chaos) command(args ...string) (heal func()) {
	first := c.start(args...)
	c.pending = append(c.pending, func() {
		testenv.Eventually(c.t, strings.Join(args, " ")+" succeeds", func() bool {
			if !first.hasExited() {
				return false
			}
			if first.succeeded() {
				return true
			}
			c.awaitLeader()
			first = c.start(args...)
			return false
		})
	})
	return func() {}
}

func (c *chaos) finishCommands() {
	for _, finish := range c.pending {
		finish()
	}
	c.pending = nil
}

// trap holds the next commit to a table until the test has chosen its fate.
type trap struct {
	table  string
	caught chan testenv.Commit
	fate   chan testenv.Fate
}

func (c *chaos) onCommit(commit testenv.Commit) testenv.Fate {
	isOf := func(table string) bool { return strings.Contains(commit.SQL, " main."+table+" in run ") }
	if c.commits.Add(1); isOf("events") {
		c.loaded.Add(1)
	}
	if t := c.trap.Load(); t != nil && isOf(t.table) && c.trap.CompareAndSwap(t, nil) {
		t.caught <- commit
		return <-t.fate
	}
	return testenv.Deliver
}

// commitFaults come at the moment when a table's rows are written, and nobody knows it yet.
func (c *chaos) commitFaults(table string) []fault {
	at := func(fate testenv.Fate, harm func(victim) func()) func(*rand.Rand) func() {
		return func(*rand.Rand) func() {
			t := &trap{table, make(chan testenv.Commit, 1), make(chan testenv.Fate, 1)}
			c.trap.Store(t)
			var commit testenv.Commit
			select {
			case commit = <-t.caught:
			case <-time.After(trapTimeout):
				if c.trap.CompareAndSwap(t, nil) {
					return nil
				}
				commit = <-t.caught
			}
			defer func() { t.fate <- fate }()
			if harm == nil {
				return func() {}
			}
			for _, m := range c.workers {
				if strings.Contains(commit.StartupMessage, m.name) && !c.busy[m] {
					c.busy[m] = true
					return harm(m.victim())
				}
			}
			return nil
		}
	}
	return []fault{
		{"lost reply", "lose the reply to a commit of " + table, atCommit, at(testenv.LoseReply, nil)},
		{"lost commit", "lose a commit of " + table, atCommit, at(testenv.LoseCommit, nil)},
		{"kill", "kill a worker as it commits " + table, atCommit, at(testenv.LoseReply, c.killing)},
		{"pause", "pause a worker as it commits " + table, atCommit, at(testenv.Deliver, c.pausing)},
	}
}
