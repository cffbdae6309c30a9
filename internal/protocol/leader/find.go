package leader

import (
	"context"

	"github.com/millrace/millrace/pkg/jobs"
)

// Find chooses runs by one of its fields.
type Find struct {
	// Run is a whole id.
	Run     string `json:"run,omitempty"`
	Request string `json:"request,omitempty"`
	// RunningOf is the path of a script.
	RunningOf string `json:"running_of,omitempty"`
}

// Find returns the records of runs, as of the last event that was logged.
func (c *Client) Find(ctx context.Context, f Find) ([]jobs.Run, error) {
	reply, err := c.Call(ctx, Call{Find: &f})
	return reply.Runs, err
}
