package kinds

import (
	"github.com/millrace/millrace/internal/protocol/email"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/triggers"
)

var httpKind = pushedKind(webhook.ResourceField, webhook.Parse, webhook.Route.Shape)

var emailKind = pushedKind("", email.Parse, func(m email.Mailbox) string { return "the address " + m.Name("<workspace>") })

// pushedKind is a kind whose senders come to Millrace, each to an address of its own.
func pushedKind[T any](resourceField string, parse func(triggers.Spec) (T, error), address func(T) string) Kind {
	return Kind{
		ResourceField: resourceField,
		Keys:          keysOf[T](),
		Check: func(file triggers.Spec) error {
			_, err := parse(file)
			return err
		},
		Claims: func(file triggers.Spec) string {
			parsed, _ := parse(file) // Check has passed.
			return address(parsed)
		},
	}
}
