package test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/config/yamltext"
)

// constantIn reads a constant from its package's source, so that none is exported for this test's sake.
func constantIn(t *testing.T, dir, name string) int64 {
	for _, path := range must(filepath.Glob("../" + dir + "/*.go")) {
		files := token.NewFileSet()
		for node := range ast.Preorder(must(parser.ParseFile(files, path, nil, parser.SkipObjectResolution))) {
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Names[0].Name == name {
				return must(strconv.ParseInt(must(types.Eval(files, nil, token.NoPos, types.ExprString(spec.Values[0]))).Value.String(), 10, 64))
			}
		}
	}
	t.Fatalf("%s has no constant %s", dir, name)
	return 0
}

func TestTheLimitsPageHasTheCodesFigures(t *testing.T) {
	t.Parallel()
	want := map[string]int64{"the headers of a request": http.DefaultMaxHeaderBytes}
	for row, constant := range map[string]string{
		"a script, or a query":                                                 "internal/compile/deploy.MaxScriptBytes",
		"a query whose column lineage is inferred":                             "internal/compile/columns.maxTracedBytes",
		"brackets within brackets, in SQL":                                     "internal/sql/sqltext.maxNesting",
		"levels of syntax, in Python or TypeScript":                            "internal/compile/infer.maxNesting",
		"a YAML or JSON file, as written and with its aliases written out":     "internal/config/yamltext.maxBytes",
		"levels of YAML or JSON":                                               "internal/config/yamltext.maxDepth",
		"a file that is no script, item, lock, resource file or dbt seed":      "internal/compile/workspace.maxDataFile",
		"all the files of a workspace":                                         "internal/compile/workspace.maxTotal",
		"a part of a workbook, unpacked, as a multiple of the workbook's size": "internal/engine/intake.greatestRatio",
		"a workbook's styles, or its list of sheets":                           "internal/engine/intake.largestPart",
		"a row of CSV": "internal/engine/intake.longestRecord",
		"a JSON record that is [inspected](files.md)":                                                   "internal/engine/intake.longestRecord",
		"levels of a JSON record that is inspected":                                                     "internal/engine/intake.deepestJSON",
		"a webhook's body, apart from a form's files":                                                   "internal/protocol/webhook.BodyLimit",
		"the parts of a form":                                                                           "internal/protocol/webhook.partLimit",
		"an upload, or all the files of a form":                                                         "internal/config/settings.defaultUpload",
		"the body of any other request":                                                                 "internal/httpapi.bodyLimit",
		"requests from one sender, each second":                                                         "internal/config/settings.defaultRequestsPerSecond",
		"seconds' worth of requests that may come at once":                                              "internal/httpapi.burstSeconds",
		"inputs that are [kept](renames.md#a-table-without-a-loader) for a table without a loader":      "internal/control/planner.maxKeptInputs",
		"batches that a full inbox takes after each try of [a blocked mirror](cdc.md#a-blocked-mirror)": "internal/control/planner.batchesPerTry",
		"the source tables that CDC copies at once":                                                     "internal/cdc.maxCopiers",
		"seconds in which Postgres must read a table's rows, to tell a `VACUUM FULL` from drift":        "internal/cdc/postgres.probeSeconds",
		"the batches and webhooks among those":                                                          "internal/control/planner.maxKeptBytes",
		"webhooks that wait for one script":                                                             "internal/control/planner.maxWaitingWebhooks",
		"the headers of a form's part, or the names of all its parts":                                   "internal/protocol/webhook.partHeaderLimit",
		"requests that are open":                                                                        "internal/httpapi.openRequests",
		"requests that are open, from one sender":                                                       "internal/httpapi.openRequestsPerSender",
		"bodies on disk":                                                                      "internal/httpapi.spooledBytes",
		"bodies on disk, from one sender":                                                     "internal/httpapi.spooledBytesPerSender",
		"bodies over 1 MiB, in memory":                                                        "internal/httpapi.largeBodyBytes",
		"smaller bodies, in memory":                                                           "internal/httpapi.smallBodyBytes",
		"queries that run on a dispatcher":                                                    "internal/app/fleet.querySlots",
		"seconds of waiting for memory or for an engine":                                      "internal/httpapi.queueSeconds",
		"seconds in which nothing of a body comes":                                            "internal/httpapi.stallSeconds",
		"the memory of the engine that checks a query, on Linux":                              "internal/engine/sandbox.EngineMemory",
		"requests that have SQL checked":                                                      "internal/engine/sandbox.Engines",
		"seconds in which a workspace's SQL is parsed":                                        "internal/compile/infer.parseSeconds",
		"seconds in which a workspace's queries are checked":                                  "internal/compile/columns.analysisSeconds",
		"the connections for mail":                                                            "internal/protocol/email.connectionLimit",
		"the SMTP commands of one mail":                                                       "internal/protocol/email.commandBytes",
		"a form's fields as JSON, where a control character, `<`, `>` or `&` takes six bytes": "internal/protocol/webhook.fieldsLimit",
		"the text of a mail, as JSON":                                                         "internal/protocol/email.textLimit",
		"a mail":                                                                              "internal/protocol/email.sizeLimit",
		"the recipients of a mail":                                                            "internal/protocol/email.recipientLimit",
		"the attachments of a mail":                                                           "internal/protocol/email.partLimit",
		"seconds that `pipeline verify` waits for a CDC table to catch up":                    "internal/control/operations.catchUpSeconds",
		"the partitions of a script that one table's changed rows run":                        "internal/control/observer.MaxReruns",
		"minutes in which one table's changed rows are read for a script":                     "internal/control/observer.scanMinutes",
		"a Pub/Sub push":                                                                      "pkg/triggers/gcp.largestPush",
		"a state, a variable or a resource, as JSON":                                          "internal/protocol/api.ValueLimit",
		"a result that is kept":                                                               "internal/worker/executor.resultLimit",
		"a result of Python, TypeScript or Bash":                                              "internal/worker/runner.reportLimit",
		"a result or an export of PostgreSQL":                                                 "internal/worker/pgsql.resultLimit",
		"a result of DuckDB":                                                                  "internal/engine/results.maxResultBytes",
		"the rows of a DuckDB result":                                                         "internal/engine/results.maxResultRows",
		"a client's query, with its arguments":                                                "internal/worker/scriptapi.queryLimit",
		"levels of a result or a state":                                                       "internal/protocol/leader.maxDepth",
		"a log that is kept, at each end":                                                     "internal/worker/executor.keptAtEachEnd",
		"what an attempt prints":                                                              "internal/worker/executor.maxLogBytes",
		"levels of child runs":                                                                "internal/worker/executor.maxDepth",
		"the [files from other programs](objects.md) that one run of an `append` takes together": "internal/control/planner.maxGroupObjects",
		"the partitions of a backfill":                                         "internal/control/planner.MaxPartitions",
		"the bytes of an object's key":                                         "internal/storage.maxKeyBytes",
		"the bytes between two slashes of a key":                               "internal/storage.maxPartBytes",
		"the bytes of a dynamic partition's key":                               "pkg/assets.maxKeyBytes",
		"the bytes of a tag":                                                   "pkg/assets.maxBytes",
		"the characters in the name of a workspace, storage, lake or database": "internal/config/settings.longestName",
	} {
		dir, name, _ := strings.Cut(constant, ".")
		want[row] = constantIn(t, dir, name)
	}
	stated := map[string]int64{}
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]+) \| (\d[^|]*) \|`).FindAllStringSubmatch(readFile("../docs/limits.md"), -1) {
		stated[row[1]], _ = yamltext.Size(strings.ReplaceAll(row[2], ",", ""))
	}
	if diff := cmp.Diff(want, stated); diff != "" {
		t.Error("the code (-) and the page (+) differ:\n" + diff)
	}
}
