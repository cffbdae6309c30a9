package jobs

import "github.com/millrace/millrace/pkg/triggers"

// Batch is stored records that wait for a script. It is never changed, only replaced.
type Batch struct {
	triggers.Batch
	Kind string `json:"kind"`
	// From is the first record not yet processed, for a script that is called once for each record.
	From int64 `json:"from,omitempty"`
	// RecordFailed says that the script failed on the record From. Only limits the batch to that one record.
	RecordFailed bool `json:"stuck,omitempty"`
	Only         bool `json:"only,omitempty"`
	// Uploads are the keys of the files that came with a request.
	Uploads []string `json:"uploads,omitempty"`
}

// Batches lists the inbox items that a run takes from a trigger.
func (i Inputs) Batches() []Version {
	if i.Version == nil || i.Version.Batch == nil {
		return nil
	}
	return append([]Version{*i.Version}, i.With...)
}

// TriggerFile names the trigger file that started the run, if one did.
func (i Inputs) TriggerFile() string {
	switch {
	case i.Call != nil:
		return i.Call.Trigger
	case i.Version != nil && i.Version.Batch != nil:
		return i.Version.Batch.Trigger
	}
	return ""
}
