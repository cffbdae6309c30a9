package diagnostic

import (
	"regexp"
	"slices"
	"strings"
)

// ActionKind names a command that a fix can ask for.
type ActionKind string

// The kinds of action.
const (
	Run             ActionKind = "run"
	FullRefresh     ActionKind = "full_refresh"
	Backfill        ActionKind = "backfill"
	Replay          ActionKind = "replay"
	Check           ActionKind = "check"
	ListTriggers    ActionKind = "list_triggers"
	Release         ActionKind = "release"
	Rename          ActionKind = "rename"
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
	Backfill:        {"pipeline backfill", "<script>", ""},
	Replay:          {"pipeline replay", "<script>", ""},
	Check:           {"pipeline check", "<folder>", ""},
	ListTriggers:    {"triggers list", "", ""},
	Release:         {"ducklake release", "<table>", ""},
	Rename:          {"ducklake rename", "<old> <new>", ""},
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
	// Flags are further words of the command, quoted for a shell.
	Flags string `json:"flags,omitempty"`
}

// On returns the action of this kind for a target.
func (k ActionKind) On(target string) Action { return Action{Kind: k, Target: target} }

// Action returns the action of this kind with no target.
func (k ActionKind) Action() Action { return Action{Kind: k} }

// With returns the action with further flags and their values.
func (a Action) With(words ...string) Action {
	for _, word := range words {
		a.Flags = strings.TrimSpace(a.Flags + " " + quote(word))
	}
	return a
}

// Command returns the command line, with a placeholder for a target that is not known.
func (a Action) Command() string {
	c := commands[a.Kind]
	words := []string{"millrace", c.words, c.placeholder, c.flag, a.Flags}
	if a.Target != "" {
		words[2] = quote(a.Target)
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./:=@+,-]+$`)

// quote keeps a name from being more than one word of a shell's command.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// String quotes the command line, for use in a sentence.
func (a Action) String() string { return "`" + a.Command() + "`" }
