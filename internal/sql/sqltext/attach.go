package sqltext

import (
	"cmp"
	"strings"

	"github.com/millrace/millrace/pkg/assets"
)

// Attach is an ATTACH statement.
type Attach struct {
	// Target is the literal that says what to attach.
	Target Token
	// Kind is assets.Lake, assets.DataTable or assets.Resource, or empty for a target that DuckDB resolves itself.
	Kind assets.Kind
	// Name is the name of the lake or data table, or the path of the resource.
	Name string
	// Schema is set by a target such as 'ducklake://main:staging', which the Python client sends.
	Schema string
	// Alias is empty when there is no AS.
	Alias       string
	IfNotExists bool
	OrReplace   bool
	Options     []Option
}

// Option is one entry in the parentheses of an ATTACH.
type Option struct {
	// Name is in upper case.
	Name string
	// Value has its quoting undone, and is empty for a flag such as READ_ONLY.
	Value string
	// Text is the whole entry as written.
	Text string
}

// Option returns the value of the option with the given upper-case name.
func (a Attach) Option(name string) (value string, ok bool) {
	for _, option := range a.Options {
		if option.Name == name {
			return option.Value, true
		}
	}
	return "", false
}

// ParseAttach reads s if it is a well-formed ATTACH statement.
func ParseAttach(s Statement) (Attach, bool) {
	tokens, i := s.Tokens, 0
	accept := func(words ...string) bool {
		for n, word := range words {
			if !tokens.At(i + n).Is(word) {
				return false
			}
		}
		i += len(words)
		return true
	}
	if !accept("ATTACH") {
		return Attach{}, false
	}
	var attach Attach
	attach.OrReplace = accept("OR", "REPLACE")
	accept("DATABASE")
	attach.IfNotExists = accept("IF", "NOT", "EXISTS")
	accept("DATABASE")
	if attach.Target = tokens.At(i); attach.Target.Kind != String {
		return Attach{}, false
	}
	i++
	attach.resolve(attach.Target.Value())
	if accept("AS") {
		if !tokens.At(i).IsName() && tokens.At(i).Kind != String {
			return Attach{}, false
		}
		attach.Alias = tokens[i].Value()
		i++
	}
	if tokens.At(i).Is("(") && tokens.At(len(tokens)-1).Is(")") {
		attach.Options = s.options(tokens[i+1 : len(tokens)-1])
		i = tokens.Skip(i)
	}
	return attach, i == len(tokens)
}

func (a *Attach) resolve(target string) {
	for _, prefix := range []string{"$res:", "res://"} {
		if path, ok := strings.CutPrefix(target, prefix); ok {
			a.Kind, a.Name = assets.Resource, path
			return
		}
	}
	scheme, name, _ := strings.Cut(target, "://")
	if kind := assets.Kind(scheme); kind == assets.Lake || kind == assets.DataTable {
		name, a.Schema, _ = strings.Cut(strings.TrimSuffix(name, "/"), ":")
		a.Kind, a.Name = kind, cmp.Or(name, assets.DefaultStore)
	}
}

func (s Statement) options(list Tokens) (options []Option) {
	for _, entry := range list.SplitCommas() {
		if len(entry) == 0 {
			continue
		}
		option := Option{Name: strings.ToUpper(entry[0].Value()), Text: s.TextOf(entry)}
		if len(entry) == 2 {
			option.Value = entry[1].Value()
		} else if len(entry) > 2 {
			option.Value = s.TextOf(entry[1:])
		}
		options = append(options, option)
	}
	return options
}
