package graphview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Map is a folder's graph as the web UI draws it.
type Map struct {
	Deployment string      `json:"deployment"`
	Folder     string      `json:"folder"`
	Scripts    []MapScript `json:"scripts"`
	// ExternalWriters gives, for an input that another folder makes, the script that does.
	ExternalWriters map[assets.Asset]string `json:"elsewhere"`
	Problems        []diagnostic.Diagnostic `json:"problems"`
}

// MapScript is one node.
type MapScript struct {
	Path     string          `json:"path"`
	File     string          `json:"file"`
	Language deploy.Language `json:"language"`
	Summary  string          `json:"summary,omitempty"`
	Library  bool            `json:"library,omitempty"`
	// Partitioned is the grain, if there is one.
	Partitioned string         `json:"partitioned,omitempty"`
	Badges      []Badge        `json:"badges"`
	Params      []deploy.Param `json:"params"`
	Triggers    []MapTrigger   `json:"starters"`
	Inputs      []MapInput     `json:"inputs"`
	Writes      []assets.Asset `json:"writes"`
	// Libraries are those whose macros the script calls.
	Libraries []string `json:"libraries,omitempty"`
}

// Badge is an annotation in brief.
type Badge struct {
	Kind string `json:"kind"`
	Text string `json:"text"`
}

// MapTrigger is something other than an asset that starts a script.
type MapTrigger struct {
	Kind string `json:"kind"`
	// Path is that of its file, if it has one, and Detail a schedule's times.
	Path     string `json:"path,omitempty"`
	Detail   string `json:"detail,omitempty"`
	Disabled bool   `json:"disabled,omitempty"`
}

// MapInput is an asset that a script reads or follows.
type MapInput struct {
	Asset    assets.Asset `json:"asset"`
	Triggers bool         `json:"triggers"`
	// Sources are the written assets that it stands for, where it is a pattern or they are.
	Sources []assets.Asset `json:"sources,omitempty"`
}

// Draw describes a folder for the web UI.
func Draw(d *deploy.Deployment, folder string) Map {
	m := Map{
		Deployment: d.ID, Folder: deploy.FolderPath(folder), Scripts: []MapScript{}, ExternalWriters: map[assets.Asset]string{},
		Problems: append([]diagnostic.Diagnostic{}, d.ProblemsIn(folder)...),
	}
	writers := map[assets.Asset]string{}
	var written, patterns []assets.Asset
	for _, node := range d.NodesIn("") {
		for _, asset := range node.Writes {
			if writers[asset], written = cmp.Or(writers[asset], node.Path), append(written, asset); asset.IsPattern() {
				patterns = append(patterns, asset)
			}
		}
	}
	for _, node := range d.NodesIn(folder) {
		script := MapScript{
			Path: node.Path, File: node.File, Language: node.Language, Summary: node.Summary, Library: node.Library != nil, Badges: badgesOf(node),
			Params: append([]deploy.Param{}, node.Params...), Triggers: triggersOf(d, node), Inputs: []MapInput{}, Writes: append([]assets.Asset{}, node.Writes...),
		}
		if p := node.Annotations.Partitioned; p != nil {
			script.Partitioned = p.Kind
		}
		script.Libraries = slices.Sorted(maps.Keys(d.MacrosOf(node)))
		for _, asset := range deploy.AssetSet(node.Reads, node.Triggers) {
			if slices.Contains(node.Writes, asset) {
				continue
			}
			input, candidates := MapInput{Asset: asset, Triggers: slices.Contains(node.Triggers, asset)}, patterns
			if asset.IsPattern() {
				candidates = written
			}
			for _, other := range candidates {
				if writers[asset] == "" && (asset.Matches(other) || other.Matches(asset)) {
					input.Sources = append(input.Sources, other)
				}
			}
			for _, source := range append([]assets.Asset{asset}, input.Sources...) {
				if writer := writers[source]; writer != "" && !strings.HasPrefix(writer, m.Folder+"/") {
					m.ExternalWriters[source] = writer
				}
			}
			script.Inputs = append(script.Inputs, input)
		}
		m.Scripts = append(m.Scripts, script)
	}
	return m
}

func badgesOf(node *deploy.Script) []Badge {
	a, badges := node.Annotations, []Badge{}
	add := func(has bool, kind, text string) {
		if has {
			badges = append(badges, Badge{kind, text})
		}
	}
	if m := a.Materialize; m != nil {
		text := m.Strategy.Properties().Option
		if len(m.Keys) > 0 {
			text = strings.TrimSpace(text + " key=" + strings.Join(m.Keys, ","))
		}
		add(!m.Manual, "strategy", cmp.Or(text, string(m.Strategy)))
		add(m.Manual, "strategy", "manual")
	}
	if a.Partitioned != nil {
		add(true, "partitions", a.Partitioned.Kind)
	}
	add(len(a.DataTests) == 1, "tests", "1 test")
	add(len(a.DataTests) > 1, "tests", fmt.Sprint(len(a.DataTests), " tests"))
	add(a.Freshness.Text != "", "freshness", "fresh "+a.Freshness.Text)
	add(chosenTag(node) != "", "tag", "tag "+node.Tag)
	if a.Retry != nil {
		add(true, "retry", fmt.Sprint("retry ", a.Retry.Count))
	}
	add(a.TriggerAll, "trigger", "all inputs")
	return badges
}

func triggersOf(d *deploy.Deployment, node *deploy.Script) []MapTrigger {
	triggers := []MapTrigger{}
	for _, s := range d.Schedules {
		if s.Script == node.Path {
			triggers = append(triggers, MapTrigger{Kind: assets.OnSchedule, Path: s.Path, Detail: s.Cron, Disabled: !s.Enabled})
		}
	}
	for _, t := range d.Triggers {
		if t.Script == node.Path {
			triggers = append(triggers, MapTrigger{Kind: t.Kind, Path: t.Path, Disabled: !t.Enabled})
		}
	}
	for _, event := range node.Annotations.Events {
		if !slices.ContainsFunc(triggers, func(s MapTrigger) bool { return s.Kind == event.Kind }) {
			triggers = append(triggers, MapTrigger{Kind: event.Kind, Disabled: event.Kind != assets.OnWebhook && event.Kind != assets.OnUpload})
		}
	}
	return triggers
}
