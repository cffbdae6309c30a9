package operations

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
)

type item struct{ kind, path string }

// contentsOf gives, for each part of a deployment, a text that differs when it does.
func contentsOf(d *deploy.Deployment) map[item]string {
	contents := map[item]string{}
	add := func(kind, path string, value any) {
		text, _ := json.Marshal(value) // The deployment has been through JSON.
		contents[item{kind, path}] = string(text)
	}
	for path, script := range d.Scripts {
		add("script", path, script.Hash)
	}
	for _, schedule := range d.Schedules {
		add("schedule", schedule.Path, schedule)
	}
	for _, trigger := range d.Triggers {
		add("trigger", trigger.Name, trigger.Spec)
	}
	for path, variable := range d.Variables {
		add("variable", path, variable)
	}
	for path, resource := range d.Resources {
		add("resource", path, resource.Value)
	}
	return contents
}

// differences names no value, since any may be a secret. It lists files only if nothing else explains a new deployment.
func differences(before, after *deploy.Deployment) []api.Difference {
	if found := compare(contentsOf(before), contentsOf(after)); len(found) > 0 {
		return found
	}
	filesOf := func(d *deploy.Deployment) map[item]string {
		files := map[item]string{}
		for name, content := range d.Files {
			files[item{"file", name}] = string(content)
		}
		return files
	}
	return compare(filesOf(before), filesOf(after))
}

func compare(before, after map[item]string) []api.Difference {
	all, found := maps.Clone(before), []api.Difference{}
	maps.Copy(all, after)
	for it := range all {
		was, existed := before[it]
		now, exists := after[it]
		change := map[[2]bool]string{{false, true}: "added", {true, false}: "removed", {true, true}: "changed"}[[2]bool{existed, exists}]
		if was != now || existed != exists {
			found = append(found, api.Difference{Kind: it.kind, Path: it.path, Change: change})
		}
	}
	slices.SortFunc(found, func(a, b api.Difference) int {
		return slices.Compare([]string{a.Path, a.Kind}, []string{b.Path, b.Kind})
	})
	return found
}
