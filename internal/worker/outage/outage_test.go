package outage

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAProbeThroughAPoolerTellsARestartFromARefusal(t *testing.T) {
	server := testenv.OwnPostgres(t, "lake")
	pooled := testenv.PgBouncer(t, "postgres://postgres@"+server.Address+"/lake", 1)
	probe := postgresProbe(pooled)
	for _, probe := range []Probe{probe, postgresProbe(strings.Replace(pooled, ":pooled@", ":wrong@", 1)), postgresProbe(strings.Replace(pooled, "/lake", "/absent", 1))} {
		if err := probe(t.Context()); err != nil {
			t.Errorf("an answer counts as an outage: %v", err)
		}
	}
	server.Restart(t)
	if probe(t.Context()) == nil {
		t.Error("the restart between two probes was missed")
	}
	testenv.Eventually(t, "the server answers again", func() bool { return probe(t.Context()) == nil })
}
