package jobs

// Refresh ties a run to the extractor or the replay behind its full refresh.
type Refresh struct {
	// Generation is the log position at which the extractor started again. Its pages supersede those of an earlier start.
	Generation uint64 `json:"generation,omitempty"`
	// Restarted says that the extractor's cursor was cleared, so that its pages repeat rows which tables have.
	Restarted bool `json:"restarted,omitempty"`
	Keep      Keep `json:"keep,omitempty"`
	// Pages are what a loader's run loads, in order, before it publishes its table in one commit.
	Pages []Page `json:"pages,omitempty"`
}

// Keep is what a rebuilt table must still hold, where the full refresh cannot be trusted to give all of it again. Force waives it.
type Keep string

// The things to keep.
const (
	// KeepInputs is every input that the table has taken, and every write by hand.
	KeepInputs Keep = "inputs"
	// KeepRows is that, or else each key that the table has, or without keys each row.
	KeepRows Keep = "rows"
	// KeepUndeletedRows is that, or else the rows of the table's first load, which show that the source was read from its beginning.
	KeepUndeletedRows Keep = "undeleted_rows"
)

// Page is what one run of a loader would be given, were it not in a full refresh.
type Page struct {
	Version   Version   `json:"version"`
	With      []Version `json:"with,omitempty"`
	Call      *Batch    `json:"call,omitempty"`
	Args      Args      `json:"args,omitempty"`
	Partition string    `json:"partition,omitempty"`
}

// Page gives the inputs of an inbox item as a page.
func (i Inputs) Page() Page {
	return Page{Version: *i.Version, With: i.With, Call: i.Call, Args: i.Args, Partition: i.Partition}
}

// Inputs are those of a run that loads only this page.
func (p Page) Inputs() Inputs {
	return Inputs{Version: &p.Version, With: p.With, Call: p.Call, Args: p.Args, Partition: p.Partition}
}

// Pages is empty unless the run is a loader's full refresh.
func (i Inputs) Pages() []Page {
	if i.Refresh == nil {
		return nil
	}
	return i.Refresh.Pages
}
