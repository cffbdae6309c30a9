// Package cron works out when a schedule fires.
package cron

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // Schedules must not depend on the machine having a zone database.

	robfig "github.com/robfig/cron/v3"
)

// Schedule is a cron line in a time zone.
type Schedule struct {
	spec     robfig.SpecSchedule
	location *time.Location
}

// bothDayFields is the bit by which the library asks for the day of the month and the weekday to match.
const bothDayFields = 1 << 63

var parser = robfig.NewParser(robfig.SecondOptional | robfig.Minute | robfig.Hour | robfig.Dom | robfig.Month | robfig.Dow | robfig.Descriptor)

// Parse reads six fields with seconds first, the five of crontab, or a name such as @daily.
// Sunday is 0 or 7. An empty timezone means UTC.
func Parse(expr, timezone string) (Schedule, error) {
	location, err := time.LoadLocation(timezone)
	if err != nil || timezone == "Local" {
		return Schedule{}, fmt.Errorf("unknown time zone %q", timezone)
	}
	fields := strings.Fields(expr)
	named := len(fields) == 1 && strings.HasPrefix(fields[0], "@")
	if !named && len(fields) != 5 && len(fields) != 6 || strings.Contains(expr, "=") {
		return Schedule{}, fmt.Errorf("the cron line %q must have six fields (seconds first) or five", expr)
	}
	if !named {
		fields[len(fields)-1] = sundayAsZero(fields[len(fields)-1])
	}
	parsed, err := parser.Parse(strings.Join(fields, " "))
	if err != nil {
		return Schedule{}, fmt.Errorf("the cron line %q is not valid: %w", expr, err)
	}
	schedule := Schedule{spec: *parsed.(*robfig.SpecSchedule), location: location}
	schedule.spec.Location = time.UTC
	// To crontab a day field that starts with a star, even */2, narrows the other rather than adding to it.
	if len(fields) == 5 && (fields[2][0] == '*' || fields[4][0] == '*') {
		schedule.spec.Dom |= bothDayFields
	}
	if schedule.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Schedule{}, fmt.Errorf("the cron line %q names a date that never comes", expr)
	}
	return schedule, nil
}

var endsOnSunday = regexp.MustCompile(`(?i)^([1-7]|mon|tue|wed|thu|fri|sat)-(?:7|sun)(?:/([1-7]))?$`)

// sundayAsZero rewrites the weekdays that end the week on Sunday, which the parser refuses.
func sundayAsZero(field string) string {
	items := strings.Split(field, ",")
	for i, item := range items {
		span := endsOnSunday.FindStringSubmatch(item)
		switch {
		case item == "0-7":
			items[i] = "0-6"
		case item == "7":
			items[i] = "0"
		case span != nil:
			first, step := strings.Index("montuewedthufrisat", strings.ToLower(span[1]))/3+1, 1
			if len(span[1]) == 1 {
				first = int(span[1][0] - '0')
			}
			if span[2] != "" {
				step = int(span[2][0] - '0')
			}
			var days []string
			for day := first; day <= 7; day += step {
				days = append(days, fmt.Sprint(day%7))
			}
			items[i] = strings.Join(days, ",")
		}
	}
	return strings.Join(items, ",")
}

// Next returns the first firing after t, in t's location, or the zero time if none comes within five years.
//
// When clocks change, a schedule for certain hours behaves as in crontab: a time that is skipped
// fires when the gap ends, and one that is repeated fires once. A schedule for every hour keeps its pace.
func (s Schedule) Next(t time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if s.spec.Hour&everyHour == everyHour {
		spec := s.spec
		spec.Location = s.location
		return spec.Next(t)
	}
	for wall := s.spec.Next(s.wallClock(t)); !wall.IsZero(); wall = s.spec.Next(wall) {
		if next := s.firstInstant(wall); next.After(t) {
			return next.In(t.Location())
		}
	}
	return time.Time{}
}

// wallClock returns what local clocks show at t, as a time in UTC.
func (s Schedule) wallClock(t time.Time) time.Time {
	_, offset := t.In(s.location).Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// firstInstant returns the first moment at which local clocks show wall or later.
func (s Schedule) firstInstant(wall time.Time) time.Time {
	// No zone is a day from UTC, so this starts before the answer and walks through the clock changes.
	from := wall.Add(-24 * time.Hour).In(s.location)
	for {
		at := from.Add(max(wall.Sub(s.wallClock(from)), 0))
		_, change := from.ZoneBounds()
		if !change.After(from) || at.Before(change) {
			return at
		}
		from = change
	}
}
