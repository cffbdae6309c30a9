package kafka

import (
	"strings"
	"testing"
)

func TestWhereAPartitionIsResumed(t *testing.T) {
	own := streamPartition{partition: partition{"t", 0}, id: [16]byte{1}}
	sibling, deleted, rewritten := streamPartition{partition: partition{"t", 1}, id: own.id}, streamPartition{partition: own.partition, id: [16]byte{2}}, own
	rewritten.generation = 1
	type log = map[string]int64
	for name, c := range map[string]struct {
		logged     log
		committed  int64
		startAt    string
		next       int64
		generation int
		gap        string
	}{
		"latest stops before an open transaction": {nil, unknown, "latest", 90, 0, ""},
		"earliest":                                  {nil, unknown, "earliest", 50, 0, ""},
		"a group that was in use before":            {nil, 60, "latest", 60, 0, ""},
		"the log is ahead of the group":             {log{own.name(): 69}, 60, "latest", 70, 0, ""},
		"the group's offsets have expired":          {log{own.name(): 69}, unknown, "latest", 70, 0, ""},
		"an added partition":                        {log{sibling.name(): 69}, unknown, "latest", 50, 0, ""},
		"the group was moved on":                    {log{own.name(): 69}, 75, "latest", 75, 0, "a gap of 5 records in t partition 0: offsets 70 to 74"},
		"retention has passed the log":              {log{own.name(): 9}, 10, "latest", 50, 0, "a gap of 40 records in t partition 0: offsets 10 to 49"},
		"retention has passed the group":            {nil, 10, "latest", 50, 0, "a gap of 40 records"},
		"the topic was made again":                  {log{deleted.name(): 69}, 70, "latest", 50, 0, "deleted and made again"},
		"the broker lost its tail":                  {log{own.name(): 119}, 120, "latest", 90, 1, "went back by 30 records"},
		"the newest generation counts, though less": {log{own.name(): 119, rewritten.name(): 94}, 95, "latest", 95, 1, ""},
	} {
		sp, next, gaps := resume(own, watermarks{first: 50, stable: 90, end: 100, committed: c.committed}, c.logged, c.startAt)
		if said := strings.Join(gaps, "\n"); next != c.next || sp.generation != c.generation || !strings.Contains(said, c.gap) || (said == "") != (c.gap == "") {
			t.Errorf("%s: offset %d of generation %d, with the gaps %q", name, next, sp.generation, gaps)
		}
	}
}
