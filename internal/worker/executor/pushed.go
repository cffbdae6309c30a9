package executor

import (
	"strings"

	"github.com/millrace/millrace/internal/protocol/email"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// passCall gives an event the arguments of a webhook or an HTTP trigger.
func passCall(e *event, record triggers.Record) error {
	call, err := webhook.CallOf(record)
	if err != nil {
		return err
	}
	args, raw := call.Args()
	e.args, e.payload = map[string]any{}, map[string]any{"body": call.Body(), "raw_string": nil}
	for name, value := range args {
		e.args[name] = value
	}
	if raw {
		e.args["raw_string"], e.payload["raw_string"] = exactText(call.Payload), exactText(call.Payload)
	}
	e.legacy, e.extras, e.unprocessed = e.args, call.Details(), call.SkipPreprocessor
	return nil
}

func (a *attempt) passMail(e *event, record triggers.Record) (err error) {
	e.args, err = email.Args(record)
	e.payload, e.extras = e.args, map[string]any{"trigger_path": strings.TrimSuffix(a.TriggerFile(), "."+assets.OnEmail)}
	return err
}
