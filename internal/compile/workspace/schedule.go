package workspace

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/config/cron"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

// Schedule is a .schedule.yaml file. Its Cron and Timezone are accepted by cron.Parse.
type Schedule struct {
	events.Schedule
	Enabled bool `json:"enabled"`
}

// Handlers lists those that the schedule has.
func (s Schedule) Handlers() []*events.Handler {
	return slices.DeleteFunc([]*events.Handler{s.OnFailure, s.OnRecovery, s.OnSuccess}, func(h *events.Handler) bool { return h == nil })
}

var scheduleKeys = []string{
	"enabled", "timezone", "args", "paused_until", "retry", "cron_version", "on_failure", "on_recovery", "on_success", "no_flow_overlap",
}

func (p *parser) addSchedule(d *document, path string) {
	script, ok := d.target()
	if !ok {
		return
	}
	schedule := events.Schedule{
		Path: path, Script: script, Timezone: cmp.Or(d.text("timezone"), "UTC"),
		Tag: d.tag(), Retry: readRetry(d.section("retry")),
		Args: d.arguments("args"), NoOverlap: d.boolean("no_flow_overlap", false),
		OnFailure: readHandler(d, "on_failure"), OnRecovery: readHandler(d, "on_recovery"), OnSuccess: readHandler(d, "on_success"),
	}
	if _, err := cron.Parse("@daily", schedule.Timezone); err != nil {
		d.fail("timezone", err.Error(), "use an IANA name, such as UTC or Europe/Paris")
	}
	if d.require("schedule", `schedule: "0 0 6 * * *"`) {
		schedule.Cron = readCron(d)
	}
	if text := d.text("paused_until"); text != "" {
		until, err := time.Parse(time.RFC3339, text)
		if err != nil {
			d.fail("paused_until", fmt.Sprintf("%q is not a time", text), "write it like 2027-01-31T06:00:00Z")
		}
		schedule.PausedUntil = until.UTC()
	}
	d.warnIgnored(map[string]string{"dynamic_skip": "return early from the script; a run that writes nothing starts nothing"})
	d.warnMisspelt(scheduleKeys)
	if enabled := d.boolean("enabled", true); d.valid() {
		p.Schedules = append(p.Schedules, Schedule{schedule, enabled})
	}
}

func readHandler(d *document, key string) *events.Handler {
	written := d.text(key)
	path := strings.TrimPrefix(written, "script/")
	switch {
	case written == "":
	case strings.HasPrefix(written, "flow/") || strings.HasPrefix(path, "hub/"):
		d.warn(key, fmt.Sprintf("%s is not a script of this workspace, so %s calls nothing", written, key), "write script/f/<folder>/<name>")
	case d.parser.Scripts[path] == nil:
		d.failNoScript(key, path)
	default:
		return &events.Handler{Script: path, Args: d.arguments(key + "_extra_args"), Times: max(1, d.count(key+"_times")), Exact: d.boolean(key+"_exact", false)}
	}
	return nil
}

// weekdayNumber matches a day, but not the step in */2.
var weekdayNumber = regexp.MustCompile(`(?:^|[,-])\d+`)

// readCron returns the cron line with Sunday as day 0, whichever version it was written for.
func readCron(d *document) string {
	const weekday, year = 5, 6
	fields := strings.Fields(d.text("schedule"))
	if len(fields) == year+1 && fields[year] == "*" {
		fields = fields[:year]
	}
	numbered := len(fields) == weekday+1 && weekdayNumber.MatchString(fields[weekday])
	switch version := d.text("cron_version"); {
	case version != "" && version != "v1" && version != "v2":
		d.fail("cron_version", fmt.Sprintf("unknown cron_version %q", version), "write v2 (Sunday is 0) or v1 (Sunday is 1)")
	case numbered && version == "":
		d.warn("schedule", "the weekday is a number and there is no cron_version, so Sunday is 0 here, while Windmill may count it as 1",
			"write the days as names, such as MON-FRI, or add cron_version: v2")
	case numbered && version == "v1":
		fields[weekday] = weekdayNumber.ReplaceAllStringFunc(fields[weekday], func(match string) string {
			digits := strings.TrimLeft(match, ",-")
			day, _ := strconv.Atoi(digits) // an overflow is out of range too
			if day < 1 || day > 7 {
				d.fail("schedule", "under cron_version v1 the weekdays run from 1 (Sunday) to 7", "write the days as names, such as MON-FRI")
				return match
			}
			return strings.TrimSuffix(match, digits) + strconv.Itoa(day-1)
		})
	}
	expr := strings.Join(fields, " ")
	if _, err := cron.Parse(expr, "UTC"); err != nil {
		d.fail("schedule", err.Error(), `write second, minute, hour, day, month and weekday: "0 30 6 * * *" is 06:30 every day`)
	}
	return expr
}

// readRetry folds Windmill's two kinds of retry into one policy. When both are set, the attempts
// add up and the constant wait applies to all.
func readRetry(d *document) *assets.Retry {
	d.warnIgnored(map[string]string{"retry_if": "remove it: every failure is retried, unless no retry can fix it"})
	constant, exponential := d.section("constant"), d.section("exponential")
	steady, growing := constant.count("attempts"), exponential.count("attempts")
	switch {
	case steady > 0:
		retry := assets.NewRetry(steady+growing, time.Duration(constant.count("seconds"))*time.Second)
		retry.Backoff = 1
		return retry
	case growing > 0:
		// Windmill waits multiplier × seconds^attempt.
		base := max(exponential.count("seconds"), 1)
		retry := assets.NewRetry(growing, time.Duration(max(exponential.count("multiplier"), 1))*time.Duration(base)*time.Second)
		retry.Backoff = float64(base)
		return retry
	default:
		return nil
	}
}
