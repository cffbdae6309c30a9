package assets

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// This file parses the lines that say when and how a script runs.

func (p *parser) pipeline(rest string) error {
	if rest != "" {
		return unexpected(rest)
	}
	p.Pipeline = true
	return nil
}

func (p *parser) macros(rest string) error {
	if rest != "" {
		return unexpected(rest)
	}
	p.MacrosLine = p.line
	return nil
}

func (p *parser) on(rest string) error {
	if !IsURI(rest) {
		return p.onEvent(rest)
	}
	asset, rest, err := cutAsset(rest)
	if err != nil {
		return err
	}
	input := Input{Asset: asset, Line: p.line}
	err = parseOptions(rest, options{"debounce=": func(text string) error { return p.setDuration(&input.Debounce, text) }})
	if err == nil {
		p.On = addInput(p.On, input)
	}
	return err
}

func (p *parser) onEvent(text string) error {
	kind, rest := cutWord(text)
	if strings.ContainsAny(kind, ":/.") {
		_, err := Parse(kind)
		return err
	}
	if err := oneOf("trigger", kind, eventKinds); err != nil {
		return err
	}
	if rest != "" {
		return fmt.Errorf("%w; the details of a trigger belong in its own file", unexpected(rest))
	}
	if !slices.ContainsFunc(p.Events, func(e Event) bool { return e.Kind == kind }) {
		p.Events = append(p.Events, Event{kind, p.line})
	}
	return nil
}

func (p *parser) mute(rest string) error {
	if rest == "all" {
		p.MuteAll = true
		return nil
	}
	asset, rest, err := cutAsset(rest)
	if err != nil {
		return err
	}
	if rest != "" {
		return unexpected(rest)
	}
	p.Mute = addInput(p.Mute, Input{Asset: asset, Line: p.line})
	return nil
}

func addInput(inputs []Input, input Input) []Input {
	if slices.ContainsFunc(inputs, func(other Input) bool { return other.Asset == input.Asset }) {
		return inputs
	}
	return append(inputs, input)
}

func (p *parser) trigger(rest string) error {
	if err := oneOf("mode", rest, joinModes); err != nil {
		return err
	}
	all := rest == "all"
	if p.TriggerLine > 0 && p.TriggerAll != all {
		p.report(diagnostic.Warning, p.line, fmt.Sprintf("this line overrides the trigger line on line %d", p.TriggerLine), "remove one of the two")
	}
	p.TriggerAll, p.TriggerLine = all, p.line
	return nil
}

func (p *parser) debounce(rest string) error  { return p.setDuration(&p.Debounce, rest) }
func (p *parser) freshness(rest string) error { return p.setDuration(&p.Freshness, rest) }
func (p *parser) timeout(rest string) error   { return p.setDuration(&p.Timeout, rest) }

func (p *parser) setDuration(field *Duration, text string) error {
	value, err := ParseDuration(text)
	if err == nil {
		*field = Duration{value, text, p.line}
	}
	return err
}

// CheckTag says what is wrong with a worker tag, if anything.
func CheckTag(tag string) error {
	const maxBytes = 50
	if word, rest := cutWord(tag); word == "" || rest != "" {
		return fmt.Errorf("a tag is one word, not %q", tag)
	}
	if len(tag) > maxBytes {
		return fmt.Errorf("a tag has at most %d bytes, and this one has %d", maxBytes, len(tag))
	}
	return nil
}

func (p *parser) tag(rest string) error {
	err := CheckTag(rest)
	if err == nil {
		p.Tag = rest
	}
	return err
}

func (p *parser) retry(rest string) error {
	countText, rest := cutWord(rest)
	count, err := parseCount(countText, 1)
	if err != nil {
		return err
	}
	retry := NewRetry(count, time.Second)
	if text, after := cutWord(rest); text != "" && !strings.Contains(text, "=") {
		delay, err := ParseDuration(text)
		if err != nil {
			return err
		}
		retry, rest = NewRetry(count, delay), after
		retry.DelayText = text
	}
	err = parseOptions(rest, options{
		"backoff=": func(text string) error {
			factor, err := strconv.ParseFloat(text, 64)
			if inRange := factor >= 1 && factor <= 1000; err != nil || !inRange {
				return fmt.Errorf("backoff=%s must be a number from 1 to 1000", text)
			}
			retry.Backoff, retry.BackoffText = factor, text
			return nil
		},
		"max=": func(text string) (err error) {
			retry.MaxText = text
			retry.Max, err = ParseDuration(text)
			return err
		},
	})
	if err != nil {
		return err
	}
	if retry.Max < retry.Delay {
		return fmt.Errorf("max=%s is shorter than the delay, %s", retry.MaxText, retry.DelayText)
	}
	p.Retry = retry
	return nil
}

var argumentPath = regexp.MustCompile(`^(\$\.)?[^.\[\]*$]+(\.[^.\[\]*]+)*$`)

func (p *parser) partitioned(rest string) error {
	kind, rest := cutWord(rest)
	if err := oneOf("kind", kind, partitionKinds); err != nil {
		return err
	}
	partitioned := &Partitioned{Kind: kind, Line: p.line}
	allowed := options{
		"tz=":     setText(&partitioned.Timezone),
		"format=": setText(&partitioned.Format),
		"start=": func(text string) error {
			if _, err := time.Parse(time.DateOnly, text); err != nil {
				return fmt.Errorf("start=%s must be a date such as 2027-01-31", text)
			}
			partitioned.Start = text
			return nil
		},
		"lookback=": func(text string) (err error) {
			partitioned.Lookback, err = parseCount(text, 0)
			return err
		},
	}
	if kind == "dynamic" {
		allowed = options{"key=": func(text string) error {
			if !argumentPath.MatchString(text) {
				return fmt.Errorf("key=%s must be a dotted path such as $.order.region", text)
			}
			partitioned.Key = text
			return nil
		}}
	}
	allowed["deletes="] = func(text string) error {
		partitioned.Deletes = text
		return oneOf("value of deletes=", text, []string{"apply", "ignore"})
	}
	err := parseOptions(rest, allowed)
	if err == nil {
		err = partitioned.Check()
	}
	if err == nil {
		p.Partitioned = partitioned
	}
	return err
}

func (p *parser) use(rest string) error {
	if !isScriptPath(rest) {
		return fmt.Errorf("%q is not the path of a script", rest)
	}
	if !slices.ContainsFunc(p.Uses, func(u Use) bool { return u.Script == rest }) {
		p.Uses = append(p.Uses, Use{rest, p.line})
	}
	return nil
}

func (p *parser) renamedFrom(rest string) error {
	if !isScriptPath(rest) {
		return fmt.Errorf("%q is not the path of a script", rest)
	}
	p.RenamedFrom = rest
	return nil
}

func isScriptPath(text string) bool {
	return strings.Contains(text, "/") && !strings.ContainsAny(text, " \t:")
}

var (
	volumeName        = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,253}[A-Za-z0-9]$`)
	volumePlaceholder = regexp.MustCompile(`\$workspace|\$args\[[^\]]+\]`)
)

func (p *parser) mount(rest string, mount Mount) error {
	const maxMounts = 10
	words := strings.Fields(rest)
	if len(words) != 2 {
		return errors.New("it takes a name and a mount path")
	}
	mount.Name, mount.Path, mount.Line = words[0], words[1], p.line
	switch {
	case !volumeName.MatchString(volumePlaceholder.ReplaceAllString(mount.Name, "xx")):
		return fmt.Errorf("the name %q must be 2 to 255 letters, digits and ._- with a letter or digit at each end", mount.Name)
	case slices.Contains(strings.Split(mount.Path, "/"), ".."):
		return fmt.Errorf("the mount path %s leaves the run's folder", mount.Path)
	case slices.ContainsFunc(p.Volumes, func(m Mount) bool { return m.Name == mount.Name || m.Path == mount.Path }):
		return errors.New("an earlier line has the same volume or the same mount path")
	case len(p.Volumes) == maxMounts:
		return fmt.Errorf("a script mounts at most %d volumes", maxMounts)
	}
	p.Volumes = append(p.Volumes, mount)
	return nil
}
