// Package alerts sends each change in a script's health to the webhooks that want it.
package alerts

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/control/outbound"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/events"
)

const (
	retryPause = 10 * time.Second
	// maxFirstAlertAge keeps a new receiver from being sent old alerts.
	maxFirstAlertAge = time.Minute
)

// Receiver is one entry of the settings.
type Receiver struct {
	settings.Alert
	Workspace string
	Logger    *zap.Logger
}

// name stands for the receiver in the log, which must not hold its address.
func (r Receiver) name() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q%q", r.Webhook, r.On)))
}

// Run sends alerts in order. Once leading has ended it sends what is left, for as long as ctx lasts.
// The log remembers what was sent, so that a new leader repeats at most the alert that was in flight.
func (r Receiver) Run(ctx, leading context.Context, log sources.Log) {
	target, name := outbound.New(r.Webhook, ""), r.name()
	defer target.Close()
	for began := time.Now(); ; {
		var unsent []events.Alert
		var known bool
		last := leading.Err() != nil
		changed, err := log.Read(func(p *planner.Planner) { unsent, known = p.UnsentAlerts(name) })
		if err != nil {
			return
		}
		var again <-chan time.Time
		for i, alert := range unsent {
			wanted := r.wants(alert) && (known || began.Sub(alert.At) < maxFirstAlertAge)
			if wanted {
				err = target.Post(ctx, r.message(alert))
			}
			if errors.Is(err, outbound.ErrRejected) {
				r.Logger.Error("an alert was dropped", zap.String("script", alert.Script), zap.Error(err))
				err = nil
			}
			if err == nil && (wanted || i == len(unsent)-1) {
				err = log.Submit(ctx, events.Event{Alerted: &events.Alerted{Receiver: name, Through: alert.Number}})
			}
			if err != nil {
				r.Logger.Warn("an alert is kept, to be sent later", zap.Error(err))
				changed, again = nil, time.After(retryPause)
				break
			}
		}
		if last {
			return
		}
		select {
		case <-leading.Done():
		case <-changed:
		case <-again:
		}
	}
}

// wants leaves out a recovery from something of which the receiver was not told, unless recoveries are all that it takes.
func (r Receiver) wants(alert events.Alert) bool {
	takes := func(c events.Condition) bool { return slices.Contains(r.On, string(c)) }
	return slices.ContainsFunc(alert.Conditions, takes) && (alert.Ended == nil || len(r.On) == 1 || slices.ContainsFunc(alert.Ended, takes))
}

// message has Slack's keys, and others that Slack ignores.
type message struct {
	Text      string             `json:"text"`
	Markup    bool               `json:"mrkdwn"`
	Event     events.Condition   `json:"event"`
	Events    []events.Condition `json:"events"`
	ID        string             `json:"id"`
	Workspace string             `json:"workspace"`
	Script    string             `json:"script"`
	Run       string             `json:"run,omitempty"`
	Detail    string             `json:"detail,omitempty"`
	Time      time.Time          `json:"time"`
}

// slackText keeps an error that quotes a row from making a link, or calling a whole channel.
var slackText = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

var phrases = map[events.Condition]string{events.Failed: "failed", events.Blocked: "is blocked", events.Stale: "is stale", events.Recovered: "has recovered"}

func (r Receiver) message(alert events.Alert) message {
	var what []string
	for _, c := range alert.Conditions {
		what = append(what, phrases[c])
	}
	text := fmt.Sprintf("Millrace (%s): %s %s", r.Workspace, alert.Script, strings.Join(what, " and "))
	if alert.Run != "" {
		text += fmt.Sprintf(", in the run %.8s", alert.Run)
	}
	return message{
		Text: slackText.Replace(strings.TrimSpace(text + "\n" + alert.Detail)), Event: alert.Conditions[0], Events: alert.Conditions, ID: fmt.Sprint(alert.Number),
		Workspace: r.Workspace, Script: alert.Script, Run: alert.Run, Detail: alert.Detail, Time: alert.At,
	}
}
