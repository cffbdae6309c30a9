package client

import (
	"context"
	"net/http"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
)

// Triggers gives the status of each trigger.
func (c *Client) Triggers(ctx context.Context) (api.Triggers, error) {
	return call[api.Triggers](ctx, c, http.MethodGet, "/triggers", nil)
}

// ControlTrigger pauses, resumes or resyncs a trigger, and returns those that this affects.
func (c *Client) ControlTrigger(ctx context.Context, trigger string, action events.Action) (api.Triggers, error) {
	return call[api.Triggers](ctx, c, http.MethodPost, "/triggers/steer", api.TriggerActionRequest{ID: uuid.NewString(), Trigger: trigger, Action: action})
}

// DropSlot drops the replication slot of a removed trigger, and returns the triggers.
func (c *Client) DropSlot(ctx context.Context, request api.DropSlotRequest) (api.Triggers, error) {
	return call[api.Triggers](ctx, c, http.MethodPost, "/triggers/drop-slot", request)
}
