package diagnostic

import (
	"cmp"
	"strings"
)

// ActionKind names a command that a fix can ask for.
type ActionKind string

// The kinds of action.
const (
	Run             ActionKind = "run"
	FullRefresh     ActionKind = "full_refresh"
	Retry           ActionKind = "retry"
	Skip            ActionKind = "skip"
	Resync          ActionKind = "resync"
	ResyncFromStart ActionKind = "resync_from_start"
	DropSlot        ActionKind = "drop_slot"
	AcceptLoss      ActionKind = "accept_loss"
	TakeOver        ActionKind = "take_over"
	Deploy          ActionKind = "deploy"
)

var commands = map[ActionKind]struct{ words, placeholder, flag string }{
	Run:             {"pipeline run", "<folder>", ""},
	FullRefresh:     {"pipeline run", "<folder>", "--full-refresh"},
	Retry:           {"runs retry", "<run>", ""},
	Skip:            {"runs skip", "<run>", ""},
	Resync:          {"triggers resync", "<trigger>", ""},
	ResyncFromStart: {"triggers resync", "<trigger>", "--from-start"},
	DropSlot:        {"triggers drop-slot", "<slot>", ""},
	AcceptLoss:      {"ducklake accept-loss", "<table>", ""},
	TakeOver:        {"take-over", "", ""},
	Deploy:          {"deploy", "", ""},
}

// Action is a fix that a program can carry out: the CLI prints its command, and a page shows a button.
type Action struct {
	Kind ActionKind `json:"kind"`
	// Target is the folder, run, trigger, slot or table. It is empty if the kind takes none, or it is not known.
	Target string `json:"target,omitempty"`
}

// On returns the action of this kind for a target.
func (k ActionKind) On(target string) Action { return Action{Kind: k, Target: target} }

// Action returns the action of this kind with no target.
func (k ActionKind) Action() Action { return Action{Kind: k} }

// Command returns the command line, with a placeholder for a target that is not known.
func (a Action) Command() string {
	c := commands[a.Kind]
	return strings.TrimSpace(strings.Join([]string{"millrace", c.words, cmp.Or(a.Target, c.placeholder), c.flag}, " "))
}

// String quotes the command line, for use in a sentence.
func (a Action) String() string { return "`" + a.Command() + "`" }
