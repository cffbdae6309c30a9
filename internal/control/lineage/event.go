package lineage

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	producer = "https://github.com/millrace/millrace"
	spec     = "https://openlineage.io/spec/"
)

var eventTypes = map[jobs.Status]string{jobs.StatusRunning: "START", jobs.StatusSucceeded: "COMPLETE", jobs.StatusFailed: "FAIL", jobs.StatusCancelled: "ABORT"}

type object = map[string]any

func facet(version, name string, fields object) object {
	fields["_producer"], fields["_schemaURL"] = producer, fmt.Sprintf("%sfacets/%s/%s.json#/$defs/%[3]s", spec, version, name)
	return fields
}

type describer struct {
	settings *settings.Settings
	*deploy.Deployment
	analysis columns.Analysis
}

// written is the part of a managed run's result that describes its table.
type written struct {
	// Table and Rows are for a script that writes each of its source's tables.
	Table  assets.Asset       `json:"materialized,omitzero"`
	Rows   jobs.Rows          `json:"written,omitzero"`
	Schema []lake.Column      `json:"output_schema"`
	Tests  []lake.TestOutcome `json:"data_tests"`
}

func (d describer) event(run jobs.Run) object {
	script, at := d.Scripts[run.Script], run.FinishedAt
	if !run.Status.Final() {
		at = run.StartedAt
	}
	facets := object{}
	if run.Status == jobs.StatusFailed && run.Failure != nil {
		facets["errorMessage"] = facet("1-0-1", "ErrorMessageRunFacet", object{"message": run.Failure.Error(), "programmingLanguage": script.Language, "stackTrace": run.Failure.Stack})
	}
	if len(run.Partitions) == 1 && !run.Partitions[0].To.IsZero() {
		facets["nominalTime"] = facet("1-0-1", "NominalTimeRunFacet", object{"nominalStartTime": run.Partitions[0].From, "nominalEndTime": run.Partitions[0].To})
	}
	inputs, outputs := []object{}, []object{}
	for _, asset := range union(script.Reads, script.Triggers) {
		inputs = append(inputs, d.input(script, run, asset))
	}
	writes, tables := script.Writes, tablesOf(script, run)
	if script.WritesEachTable() {
		// A run writes only the tables that its changes touch.
		writes = slices.Collect(maps.Keys(tables))
	}
	for _, asset := range union(writes, run.Produced) {
		if !asset.IsPattern() || len(run.Produced) == 0 {
			outputs = append(outputs, d.output(script, run, asset, tables[asset]))
		}
	}
	return object{
		"eventType": eventTypes[run.Status], "eventTime": at, "producer": producer, "schemaURL": spec + "2-0-2/OpenLineage.json#/$defs/RunEvent",
		"run": object{"runId": run.ID, "facets": facets}, "inputs": inputs, "outputs": outputs,
		"job": object{"namespace": cmp.Or(d.settings.Lineage.Namespace, d.settings.Workspace), "name": run.Script, "facets": object{
			"jobType": facet("2-0-3", "JobTypeJobFacet", object{"processingType": "BATCH", "integration": "MILLRACE", "jobType": strings.ToUpper(string(script.Language))}),
		}},
	}
}

func union(a, b []assets.Asset) []assets.Asset {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), assets.Compare))
}

// dataset names an asset as other tools would, where they have a convention.
func (d describer) dataset(asset assets.Asset) object {
	scheme, rest, _ := strings.Cut(asset.String(), "://")
	namespace, name := scheme, rest
	switch asset.Kind {
	case assets.Resource:
		namespace, name = "res", asset.Path
	case assets.Lake, assets.DataTable:
		store, schema, table := asset.Table()
		namespace, name = scheme+"://"+store, schema+"."+table
		if database, err := url.Parse(d.settings.DataTables[store].URL); asset.Kind == assets.DataTable && err == nil && database.Host != "" {
			namespace, name = "postgres://"+database.Hostname()+":"+cmp.Or(database.Port(), "5432"), strings.TrimPrefix(database.Path, "/")+"."+name
		}
	case assets.Object:
		store, key := asset.Object()
		if storage := d.settings.Storages[store]; storage.Path != "" {
			namespace, name = "file", path.Join(storage.Path, key)
		} else {
			service, place, _ := strings.Cut(storage.URL(""), "://")
			bucket, prefix, _ := strings.Cut(place, "/")
			namespace, name = service+"://"+bucket, prefix+key
		}
	}
	return object{"namespace": namespace, "name": name}
}

// input puts the outcomes of deferred tests on the table that they are about.
func (d describer) input(script *deploy.Script, run jobs.Run, asset assets.Asset) object {
	dataset := d.dataset(asset.WithPartition(run.Partition))
	var summary []written
	if owner := d.Scripts[script.TestsOf]; owner != nil && owner.Managed().Target == asset && json.Unmarshal(run.Result, &summary) == nil && len(summary) == 1 {
		dataset["inputFacets"] = object{"dataQualityAssertions": assertionsFacet(script, summary[0].Tests)}
	}
	return dataset
}

// tablesOf gives what a run's result says of each managed table.
func tablesOf(script *deploy.Script, run jobs.Run) map[assets.Asset]*written {
	var summary []written
	m, tables := script.Annotations.Materialize, map[assets.Asset]*written{}
	switch {
	case m == nil || json.Unmarshal(run.Result, &summary) != nil:
	case script.WritesEachTable():
		for _, table := range summary {
			tables[table.Table] = &table
		}
	case len(summary) == 1:
		summary[0].Rows, tables[m.Target.WithPartition(run.Partition)] = run.Rows, &summary[0]
	}
	return tables
}

// output takes a nil table for an asset that the run's result does not describe.
func (d describer) output(script *deploy.Script, run jobs.Run, asset assets.Asset, table *written) object {
	dataset := d.dataset(asset)
	if table == nil {
		return dataset
	}
	facets := object{}
	if dataset["facets"] = facets; len(table.Tests) > 0 {
		facets["dataQualityAssertions"] = assertionsFacet(script, table.Tests)
	}
	if run.Status != jobs.StatusSucceeded {
		return dataset
	}
	facets["schema"] = facet("1-1-1", "SchemaDatasetFacet", object{"fields": append([]lake.Column{}, table.Schema...)})
	fields := object{}
	for _, column := range d.analysis.Lineage[script.Path] {
		sources := []object{}
		for _, from := range column.From {
			source := d.dataset(from.Asset)
			source["field"], sources = from.Name, append(sources, source)
		}
		fields[column.Name] = object{"inputFields": sources}
	}
	if len(fields) > 0 {
		facets["columnLineage"] = facet("1-2-0", "ColumnLineageDatasetFacet", object{"fields": fields})
	}
	dataset["outputFacets"] = object{
		"outputStatistics": facet("1-0-2", "OutputStatisticsOutputDatasetFacet", object{"rowCount": table.Rows.Inserted + table.Rows.Updated}),
	}
	return dataset
}

func assertionsFacet(script *deploy.Script, outcomes []lake.TestOutcome) object {
	all := []object{}
	for _, outcome := range outcomes {
		assertion := object{"assertion": outcome.Test, "success": outcome.Violating == 0}
		for _, test := range script.Annotations.DataTests {
			if test.Line == outcome.Line && len(test.Columns) == 1 {
				assertion["column"] = test.Columns[0]
			}
		}
		all = append(all, assertion)
	}
	return facet("1-0-1", "DataQualityAssertionsDatasetFacet", object{"assertions": all})
}
