// Package kinds lists the kinds of trigger that have a source, and ties each to its adapter.
package kinds

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/amqp"
	"github.com/millrace/millrace/pkg/triggers/gcp"
	"github.com/millrace/millrace/pkg/triggers/kafka"
	"github.com/millrace/millrace/pkg/triggers/mqtt"
	"github.com/millrace/millrace/pkg/triggers/nats"
	"github.com/millrace/millrace/pkg/triggers/sqs"
)

// Kind is one kind of trigger file.
type Kind struct {
	// ResourceField is the key that names the resource to connect with.
	ResourceField string
	// Keys are the file's own. One that nearly matches is warned of, since an unknown key is ignored.
	Keys []string
	// Check reads a trigger file without any I/O. Its error is a *diagnostic.Diagnostic, or several joined.
	Check func(file triggers.Spec) error
	// Share, if set, names the source of a trigger. Those with the same name have one connection and one position.
	Share func(file triggers.Spec) string
	// Claims, if set, names what no two triggers may both have, such as an address.
	Claims func(file triggers.Spec) string
	// WhileStopped, if set, warns of what the outside system goes on keeping for a trigger that is paused, disabled or removed.
	WhileStopped func(file triggers.Spec) *diagnostic.Diagnostic
	// Open is nil for a kind that is only ever sent to Millrace. It connects to nothing. It is given one trigger, unless they share. resource has its references resolved.
	Open func(members []Member, resource triggers.Spec) (Opened, error)
}

// Member is one trigger of a source.
type Member struct {
	// Path is the trigger's name, which its batches carry.
	Path   string
	File   triggers.Spec
	Limits triggers.Limits
	// PerMessage says that the script is called for each record, and Typed that it reads them as a DuckDB table.
	PerMessage, Typed bool
	// Broken says that the script has errors, so that what it will want is not known.
	Broken bool
	// Mirror is set for a key= table that follows Postgres.
	Mirror *postgres.Mirror
}

// Opened is a source that has not been run.
type Opened struct {
	// Source is nil if the records are pushed to the API.
	Source triggers.Source
	// Hosts are the names or addresses that it connects to, with or without ports.
	Hosts []string
}

// All holds the kinds by the name that their files have.
var All = map[string]Kind{
	"amqp":  brokerKind(amqp.ResourceField, amqp.Parse, amqp.New),
	Email:   emailKind,
	HTTP:    httpKind,
	"gcp":   brokerKind(gcp.ResourceField, gcp.Parse, gcp.New),
	"kafka": brokerKind(kafka.ResourceField, kafka.Parse, kafka.New, "filters", "filter_logic"),
	"mqtt":  brokerKind(mqtt.ResourceField, mqtt.Parse, mqtt.New),
	"nats":  brokerKind(nats.ResourceField, nats.Parse, nats.New),
	"sqs":   brokerKind(sqs.ResourceField, sqs.Parse, sqs.New),
}

// The kinds that other packages treat in a way of their own.
const (
	Email = "email"
	HTTP  = "http"
	// Webhook has no file.
	Webhook = "webhook"
)

// Names lists the kinds in order.
func Names() []string { return slices.Sorted(maps.Keys(All)) }
