package scriptapi

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// ReadOverrides reads the options with which a client starts a run.
func ReadOverrides(query url.Values) (o jobs.Overrides, err error) {
	if o.Tag = query.Get("tag"); o.Tag != "" {
		if err := assets.CheckTag(o.Tag); err != nil {
			return o, fmt.Errorf("%w: %w", errBadRequest, err)
		}
	}
	if text := query.Get("scheduled_in_secs"); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return o, fmt.Errorf("%w: scheduled_in_secs is %q, and not a whole number of seconds", errBadRequest, text)
		}
		o.Delay = time.Duration(seconds) * time.Second
	}
	if text := query.Get("scheduled_for"); text != "" {
		// A plus that was not escaped arrives as a space.
		at, err := time.Parse(time.RFC3339, strings.ReplaceAll(text, " ", "+"))
		if err != nil {
			return o, fmt.Errorf("%w: scheduled_for is %q, and not a time like 2026-05-16T09:00:00Z", errBadRequest, text)
		}
		o.Delay = max(0, time.Until(at))
	}
	if text := query.Get("retry"); text != "" {
		o.Retry, err = readRetry(text)
	}
	return o, err
}

// readRetry gives the policy that a schedule with the same retry has.
func readRetry(text string) (*assets.Retry, error) {
	var policy struct {
		Constant, Exponential struct{ Attempts, Seconds, Multiplier uint16 }
	}
	if err := json.Unmarshal([]byte(text), &policy); err != nil {
		return nil, fmt.Errorf(`%w: retry must be like {"constant": {"attempts": 3, "seconds": 10}}`, errBadRequest)
	}
	constant, exponential := policy.Constant, policy.Exponential
	delay, backoff := time.Duration(constant.Seconds), uint16(1)
	if constant.Attempts == 0 {
		backoff = max(exponential.Seconds, 1)
		delay = time.Duration(max(exponential.Multiplier, 1)) * time.Duration(backoff)
	}
	retry := assets.NewRetry(int(constant.Attempts)+int(exponential.Attempts), delay*time.Second)
	retry.Backoff = float64(backoff)
	return retry, nil
}
