package assets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // A partition's zone must not depend on the machine.
	"unicode/utf8"

	"github.com/ncruces/go-strftime"
)

// maxKeyBytes bounds a partition's key, which becomes part of paths and indexes.
const maxKeyBytes = 200

var layouts = map[string]string{"hourly": "%Y-%m-%dT%H", "daily": "%Y-%m-%d", "weekly": "%G-W%V", "monthly": "%Y-%m"}

// Period is one partition of time: the instants from From up to, but without, To.
type Period struct {
	Key      string
	From, To time.Time
}

// IsDynamic reports whether keys come from the caller, and not from the clock.
func (p Partitioned) IsDynamic() bool { return p.Kind == "dynamic" }

// Layout is the strftime format of the keys. It is empty for a dynamic partition.
func (p Partitioned) Layout() string { return cmp.Or(p.Format, layouts[p.Kind]) }

var zones sync.Map

func (p Partitioned) zone() *time.Location {
	if zone, known := zones.Load(p.Timezone); known {
		return zone.(*time.Location)
	}
	zone, err := time.LoadLocation(p.Timezone)
	if err != nil {
		// The parser has reported it.
		zone = time.UTC
	}
	zones.Store(p.Timezone, zone)
	return zone
}

// KeyAt is the key of the period that holds t: the period's start, in its zone and
// layout. When clocks go back, the second hour of the same name has its offset
// from UTC added, as in 2026-11-01T01-0500.
func (p Partitioned) KeyAt(t time.Time) string { return p.PeriodAt(t).Key }

// PeriodAt is the period that holds t.
func (p Partitioned) PeriodAt(t time.Time) Period {
	local := t.In(p.zone())
	year, month, day := local.Date()
	var from, to time.Time
	switch p.Kind {
	case "hourly":
		from = local.Add(-time.Duration(local.Minute())*time.Minute - time.Duration(local.Second())*time.Second - time.Duration(local.Nanosecond()))
		to = from.Add(time.Hour)
		// A zone that shifts by part of an hour cuts the hour short.
		if start, end := local.ZoneBounds(); start.After(from) {
			from = start
		} else if !end.IsZero() && end.Before(to) {
			to = end
		}
	case "weekly":
		day -= (int(local.Weekday()) + 6) % 7
		from, to = p.midnight(year, month, day), p.midnight(year, month, day+7)
	case "monthly":
		from, to = p.midnight(year, month, 1), p.midnight(year, month+1, 1)
	default:
		from, to = p.midnight(year, month, day), p.midnight(year, month, day+1)
	}
	key := strftime.Format(p.Layout(), from)
	if before := from.Add(-time.Nanosecond); p.Kind == "hourly" && before.Hour() == from.Hour() {
		key += from.Format("-0700")
	}
	return Period{Key: key, From: from.UTC(), To: to.UTC()}
}

// midnight is the first instant of a day, which in some zones is 01:00.
func (p Partitioned) midnight(year int, month time.Month, day int) time.Time {
	t := time.Date(year, month, day, 0, 0, 0, 0, p.zone())
	if t.Hour() > 12 {
		_, t = t.ZoneBounds()
	}
	return t
}

// Begins is the first instant for which there are partitions, or zero if start= is not set.
func (p Partitioned) Begins() time.Time {
	day, err := time.Parse(time.DateOnly, p.Start)
	if err != nil {
		return time.Time{}
	}
	return p.PeriodAt(p.midnight(day.Date())).From
}

// IsBeforeStart reports whether a key is that of a period before start=.
func (p Partitioned) IsBeforeStart(key string) bool {
	if p.Start == "" || p.IsDynamic() {
		return false
	}
	period, err := p.Period(key)
	return err == nil && period.From.Before(p.Begins())
}

// Between lists the periods that overlap the time from up to to, from Begins on, and at most limit of them.
func (p Partitioned) Between(from, to time.Time, limit int) (periods []Period) {
	if begins := p.Begins(); begins.After(from) {
		from = begins
	}
	for ; from.Before(to) && len(periods) < limit; from = periods[len(periods)-1].To {
		periods = append(periods, p.PeriodAt(from))
	}
	return periods
}

// Period finds the period with the given key.
func (p Partitioned) Period(key string) (Period, error) {
	// Keys are searched for rather than parsed, so that any layout works and only an exact key is found.
	if around, ok := p.estimate(key); ok {
		reach := map[string]time.Duration{"hourly": 2 * time.Hour, "weekly": 8 * 24 * time.Hour}[p.Kind]
		for t := around.Add(-reach); !t.After(around.Add(reach)); {
			period := p.PeriodAt(t)
			if period.Key == key {
				return period, nil
			}
			t = period.To
		}
	}
	return Period{}, fmt.Errorf("%q is not a partition: %s keys look like %s", key, p.Kind, p.KeyAt(time.Date(2027, 3, 9, 12, 0, 0, 0, time.UTC)))
}

var (
	offsetSuffix = regexp.MustCompile(`[+-]\d{4}$`)
	weekFields   = strings.NewReplacer("%G", `(?P<year>\d{4})`, "%V", `(?P<week>\d\d)`)
)

// estimate gives an instant in or near the period with the given key.
func (p Partitioned) estimate(key string) (time.Time, bool) {
	if layout := p.Layout(); strings.Contains(layout, "%V") && strings.Contains(layout, "%G") {
		pattern, err := regexp.Compile(weekFields.Replace(regexp.QuoteMeta(layout)))
		if err != nil || !pattern.MatchString(key) {
			return time.Time{}, false
		}
		match := pattern.FindStringSubmatch(key)
		year, _ := strconv.Atoi(match[pattern.SubexpIndex("year")])
		week, _ := strconv.Atoi(match[pattern.SubexpIndex("week")])
		return p.midnight(year, time.January, 4+7*(week-1)), true
	}
	t, err := strftime.Parse(p.Layout(), key)
	if err != nil {
		t, err = strftime.Parse(p.Layout(), offsetSuffix.ReplaceAllString(key, ""))
	}
	if p.Kind != "hourly" {
		return p.midnight(t.Date()), err == nil
	}
	return time.Date(t.Year(), t.Month(), t.Day(), t.Hour(), 0, 0, 0, p.zone()), err == nil
}

// Check refuses an unknown zone, and a layout whose keys do not each name one period.
func (p Partitioned) Check() error {
	if _, err := time.LoadLocation(p.Timezone); err != nil || p.Timezone == "Local" {
		return fmt.Errorf("tz=%s is not an IANA time zone, such as Europe/Paris", p.Timezone)
	}
	if p.Format == "" {
		return nil
	}
	for _, t := range []time.Time{time.Date(2027, 3, 9, 17, 0, 0, 0, p.zone()), time.Date(2031, 11, 28, 5, 0, 0, 0, p.zone())} {
		want := p.PeriodAt(t)
		if got, err := p.Period(want.Key); err != nil || got != want {
			return fmt.Errorf("format=%s does not give each %s partition a key of its own, as %s does", p.Format, p.Kind, layouts[p.Kind])
		}
	}
	return nil
}

// CheckKey refuses text that is not the key of one of the partitions.
func (p Partitioned) CheckKey(key string) error {
	if p.IsDynamic() {
		if key == "" || len(key) > maxKeyBytes || !utf8.ValidString(key) || strings.ContainsRune(key, 0) {
			return fmt.Errorf("a partition's key must be text of 1 to %d bytes, without NUL", maxKeyBytes)
		}
		return nil
	}
	period, err := p.Period(key)
	if err == nil && period.From.Before(p.Begins()) {
		return fmt.Errorf("the partition %s is before start=%s", key, p.Start)
	}
	return err
}

// ErrNoKey says that a run's arguments do not name a partition.
var ErrNoKey = errors.New("no partition was given")

// KeyIn finds the key that a run's arguments name: the argument partition, or else the one at key=.
func (p Partitioned) KeyIn(args map[string]json.RawMessage) (string, error) {
	for _, path := range []string{"partition", strings.TrimPrefix(p.Key, "$.")} {
		fields, value := args, json.RawMessage(nil)
		for name := range strings.SplitSeq(path, ".") {
			value, fields = fields[name], nil
			_ = json.Unmarshal(value, &fields)
		}
		key := string(value)
		_ = json.Unmarshal(value, &key)
		switch {
		case key == "" || string(value) == "null":
		case value[0] == '{' || value[0] == '[':
			return "", fmt.Errorf("the partition at %s must be text, a number or a boolean", path)
		default:
			return key, p.CheckKey(key)
		}
	}
	return "", ErrNoKey
}

// WithPartition puts a key in the place of each {partition}.
func (a Asset) WithPartition(key string) Asset {
	return Asset{Kind: a.Kind, Path: strings.ReplaceAll(a.Path, PartitionToken, key)}
}

var globParts = strings.NewReplacer(regexp.QuoteMeta(PartitionToken), "(.+?)", `\*\*/`, "(?:.*/)?", `\*\*`, ".*", `\*`, "[^/]*", `\?`, "[^/]")

// PartitionIn is the text of concrete that stands in the place of the pattern's {partition}.
func (a Asset) PartitionIn(concrete Asset) (key string, found bool) {
	if a.Kind != concrete.Kind || !strings.Contains(a.Path, PartitionToken) {
		return "", false
	}
	pattern, err := regexp.Compile("(?s)^" + globParts.Replace(regexp.QuoteMeta(a.Path)) + "$")
	if err != nil || !pattern.MatchString(concrete.Path) {
		return "", false
	}
	return pattern.FindStringSubmatch(concrete.Path)[1], true
}
