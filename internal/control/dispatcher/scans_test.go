package dispatcher

import (
	"testing"
	"time"
)

func TestAScanThatKeepsFailingIsTriedLessOftenUntilADeploy(t *testing.T) {
	var f scanFailure
	now := time.Now()
	for _, seconds := range []int{20, 40, 80, 160, 320, 600, 600} {
		if f.backsOff("d1", now) {
			t.Fatalf("%+v is not tried again at %v", f, now)
		}
		f = f.again("d1", now)
		now = now.Add(time.Duration(seconds) * time.Second)
		if early := now.Add(-time.Second); !f.backsOff("d1", early) || f.backsOff("d2", early) {
			t.Fatalf("%+v does not pause for %d seconds, or pauses through a deploy", f, seconds)
		}
	}
}
