package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/awkward"
)

// isKey is the manual's rule for an object's key.
func isKey(key string) bool {
	return !strings.Contains(key, "\x00") && !slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return part == "" || part == "." || part == ".." })
}

// textWay is one way in for users' text. It checks that the text arrives unchanged, unless it must be refused.
type textWay func(s *site, text string)

func (s *site) call(script string, args jsonMap, headers ...string) answer {
	return s.request("POST /jobs/run_wait_result/p/f/p/"+script, asJSON(args), headers...)
}

var textWays = map[string]textWay{
	"argument": func(s *site, text string) {
		s.call("typescript", jsonMap{"text": text}).returns(asJSON(text))
		s.call("duckdb", jsonMap{"text": text}).returns(asJSON([]jsonMap{{"text": text}}))
		bash, postgres := s.call("bash", jsonMap{"text": text}), s.call("postgres", jsonMap{"text": text})
		if strings.Contains(text, "\x00") {
			bash.is(http.StatusUnprocessableEntity, "the argument text holds a NUL")
			postgres.is(http.StatusUnprocessableEntity, "0x00")
			return
		}
		bash.returns(asJSON(text))
		postgres.returns(asJSON([]jsonMap{{"text": text}}))
	},
	"name, state and client query": func(s *site, text string) {
		s.call("python", jsonMap{text: text}).returns(asJSON([]any{jsonMap{text: text}, jsonMap{text: text}, text}))
	},
	"payload and header": func(s *site, text string) {
		headers, want := []string{"Content-Type: text/plain"}, jsonMap{"payload": text, "header": nil}
		if !strings.ContainsAny(text, "\x00\r\n") {
			headers, want["header"] = append(headers, "X-Text: <"+text+">", "Idempotency-Key: <"+text+">"), "<"+text+">"
		}
		s.request("POST /jobs/run_wait_result/p/f/p/events", text, headers...).returns(asJSON([]jsonMap{want}))
	},
	"reply header": func(s *site, text string) {
		reply := s.call("header", jsonMap{"text": "<" + text + ">"})
		if strings.ContainsAny(text, "\x00\r\n") {
			reply.is(http.StatusInternalServerError, "cannot be sent as a header")
		} else if got := reply.is(http.StatusOK).header.Get("X-Text"); got != "<"+text+">" {
			s.t.Errorf("the header is %q", got)
		}
	},
	"route": func(s *site, text string) {
		segment := strings.ReplaceAll(url.PathEscape(text), ".", "%2E")
		s.request("POST /api/r/text/"+segment+"/end?q="+url.QueryEscape(text), "").returns(asJSON([]string{text, text}))
	},
	"object key": func(s *site, text string) {
		key := "keys/" + text + ".csv"
		written := s.call("write", jsonMap{"key": key})
		if !isKey(key) {
			written.is(http.StatusUnprocessableEntity, "invalid object key")
			return
		}
		written.returns(asJSON(key))
		if read := s.call("read", jsonMap{"file": jsonMap{"s3": key}}); strings.Contains(key, "?") {
			read.is(http.StatusUnprocessableEntity, "choose a key without ?")
		} else {
			read.returns(asJSON([]jsonMap{{"content": key}}))
		}
	},
	"upload name": func(s *site, text string) {
		s.request("POST /uploads/p/f/p/read?wait=true&name="+url.QueryEscape(text), text).returns(asJSON([]jsonMap{{"content": text}}))
	},
	"partition": func(s *site, text string) {
		landed := s.call("land", jsonMap{"partition": text})
		if strings.Contains(text, "\x00") {
			landed.is(http.StatusBadRequest, "NUL")
			return
		}
		s.call("slices", jsonMap{"partition": text}).is(http.StatusOK)
		row := fmt.Sprintf("SELECT list([bare, argument, inside]) FROM slices WHERE hex(_wm_partition) = '%X'", text)
		answer{t: s.t, status: http.StatusOK, body: s.cell(row)}.returns(asJSON([][]string{{text, text, "<" + text + ">"}}))
		s.call("postgres_part", jsonMap{"partition": text}).returns(asJSON([]jsonMap{{"bare": text, "inside": "<" + text + ">"}}))
		if copied := s.call("copy", jsonMap{"partition": text}); !isKey("copies/" + text + ".json") {
			copied.is(http.StatusUnprocessableEntity, "invalid object key")
		} else if strings.Contains(text, "?") {
			copied.is(http.StatusUnprocessableEntity, "choose a key without ?")
		} else {
			copied.is(http.StatusOK)
			run{Script: "the copy", Result: must(os.ReadFile(s.path(".millrace/storage/copies/" + text + ".json")))}.expectResult(s.t, asJSON(jsonMap{"key": text}))
		}
		switch read := s.call("part", jsonMap{"partition": text}); {
		case !isKey("parts/" + text + ".txt"):
			landed.is(http.StatusUnprocessableEntity, "invalid object key")
			read.is(http.StatusUnprocessableEntity, "invalid object key")
		case strings.ContainsAny(text, `*?[\`):
			read.is(http.StatusUnprocessableEntity, "as a pattern")
		default:
			read.returns(asJSON([]jsonMap{{"content": text}}))
		}
	},
	"variable": func(s *site, text string) {
		path := "f/p/<" + strings.ReplaceAll(text, "/", "|") + ">"
		if set := decoded[api.VariableSet](s.request("PUT /variables/"+url.PathEscape(path), asJSON(api.Variable{Value: text}))); set.Path != path {
			s.t.Errorf("%q was set", set.Path)
		}
		s.call("variable", jsonMap{"path": url.PathEscape(path)}).returns(asJSON(text))
	},
}

var uploadFolder = regexp.MustCompile(`/uploads/default/[0-9a-f]{32}$`)

func awkwardTexts() []string {
	if testenv.Long() {
		return awkward.Texts(60)
	}
	return slices.Clone(awkward.Few)
}

func TestAwkwardTextArrivesUnchangedOrIsRefused(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/hidden.variable.yaml": "value: revealed", "f/p/db.resource.yaml": newDatabase(t, "SELECT").resource(""),
		"f/p/typescript.ts":   "export const main = (text: string) => text",
		"f/p/duckdb.sql":      "-- $text (text)\nSELECT $text AS text",
		"f/p/bash.sh":         "text=\"$1\"\nprintf %s \"$text\" > result.out",
		"f/p/postgres.pg.sql": "-- database f/p/db\n-- $1 text\nSELECT $1 AS text",
		"f/p/python.py": `
import wmill

def main(**args):
    wmill.set_state(args)
    return [args, wmill.get_state(), wmill.ducklake().query("SELECT $text", text=[*args][0]).fetch_one_scalar()]`,
		"f/p/events.sql":              "SELECT payload, headers['x-text'] AS header FROM trigger_events",
		"f/p/header.py":               "def main(text):\n    return {'windmill_headers': {'X-Text': text}, 'result': 1}",
		"f/p/route.py":                "def preprocessor(event):\n    return {'seen': [event['params']['text'], event['query']['q']]}\n\ndef main(seen):\n    return seen",
		"f/p/route.http_trigger.yaml": "script_path: f/p/route\nis_flow: false\nroute_path: text/:text/end\nhttp_method: post\nauthentication_method: none",
		"f/p/write.py":                "import wmill\ndef main(key):\n    return wmill.load_s3_file(wmill.write_s3_file({'s3': key}, key.encode())).decode()",
		"f/p/read.sql":                "-- $file (s3object)\nSELECT content FROM read_text($file)",
		"f/p/land.py":                 "# partitioned dynamic\nimport wmill\ndef main(partition):\n    wmill.write_s3_file('s3:///parts/{partition}.txt', partition.encode())",
		"f/p/part.sql":                "-- partitioned dynamic\nSELECT content FROM read_text('s3:///parts/{partition}.txt')",
		"f/p/copy.sql":                "-- partitioned dynamic\nCOPY (SELECT {partition} AS key) TO 's3:///copies/{partition}.json'",
		"f/p/postgres_part.pg.sql":    "-- partitioned dynamic\n-- database f/p/db\nSELECT {partition} AS bare, '<{partition}>' AS inside",
		"f/p/slices.sql":              "-- pipeline\n-- partitioned dynamic\n-- materialize ducklake://main/slices\nSELECT {partition} AS bare, $partition AS argument, '<{partition}>' AS inside",
		"f/p/variable.py":             "import wmill\ndef main(path):\n    return wmill.get_variable(path)",
	}).serve()
	// A key that is taken for a pattern would match these too.
	s.store(files{"keys/a.csv": "another's", "parts/a.txt": "another's"})
	for name, way := range textWays {
		for _, text := range awkwardTexts() {
			t.Run(fmt.Sprintf("%s/%q", name, text), func(t *testing.T) {
				way(&site{workspace: &workspace{t: t, dir: s.dir}, url: s.url, routes: s.routes}, text)
			})
		}
	}
	s.ok("ducklake", "verify")
	noError(t, filepath.WalkDir(filepath.Dir(s.dir), func(path string, entry fs.DirEntry, _ error) error {
		if name := entry.Name(); (name == "up" || strings.HasPrefix(name, "up.")) && !uploadFolder.MatchString(filepath.Dir(path)) {
			return fmt.Errorf("a name has climbed out of its folder, to %s", path)
		}
		return nil
	}))
}

func TestAwkwardTextNamesScriptsTablesAndColumnsAndPassesThroughTheCommandLine(t *testing.T) {
	t.Parallel()
	// No command line, file name or SQL text can hold a NUL.
	texts := slices.DeleteFunc(awkwardTexts(), func(text string) bool { return strings.Contains(text, "\x00") })
	quoted := func(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
	w := newWorkspace(t, files{"f/p/echo.py": "# pipeline\n" + echoMain, "f/p/hidden.variable.yaml": "value: revealed"})
	var flags []string
	args, row, columns := jsonMap{}, jsonMap{"id": 1}, []string{"1 AS id"}
	for i, text := range texts {
		flags, args[fmt.Sprint("a", i)] = append(flags, "--arg", fmt.Sprintf("echo:a%d=<%s", i, text)), "<"+text
		// A script's own line ends are read as LF.
		columns, row[strings.ReplaceAll(text, "\r\n", "\n")] = append(columns, fmt.Sprint(i, " AS ", quoted(text))), i
		name := fmt.Sprintf("f/p/%d%s", i, strings.ReplaceAll(text, "/", "|"))
		w.write(files{name + ".sh": "# pipeline\nprintf %s \"$WM_JOB_PATH\" > result.out"})
	}
	w.write(files{"f/p/wide.sql": table("wide", "key=id", "SELECT "+strings.Join(columns, ", "))})
	all := w.run(flags...)
	all.only("echo").expectResult(t, asJSON(args))
	scripts := slices.DeleteFunc(all.Runs, func(r run) bool { return r.Script == "f/p/echo" || r.Script == "f/p/wide" })
	for _, r := range scripts {
		r.expectResult(t, asJSON(r.Script))
	}
	if len(scripts) != len(texts) {
		t.Errorf("%d of %d scripts ran", len(scripts), len(texts))
	}
	run{Script: "the query", Result: json.RawMessage(w.ok("query", "--json", "FROM wide"))}.expectResult(t, asJSON([]jsonMap{row}))

	s := newWorkspace(t, files{"f/p/named.sql": "-- pipeline\n-- partitioned dynamic\n-- materialize ducklake://main/t_{partition}\nSELECT {partition} AS key"}).serve()
	for _, text := range texts {
		s.call("named", jsonMap{"partition": text}).is(http.StatusOK)
		answer{t: t, status: http.StatusOK, body: s.cell("SELECT list(key) FROM " + quoted("t_"+text))}.returns(asJSON([]string{text}))
	}
	s.ok("ducklake", "verify")
}

func TestAnObjectNamedLikeAPatternIsLoadedAlone(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/land.py": `
# pipeline
import wmill

def main(names=[]):
    for name in names:
        wmill.write_s3_file({"s3": f"in/{name}.csv"}, f"name\n{name}".encode())`,
		"f/p/load.sql": table("loaded", "append", "FROM read_csv('s3:///in/*.csv', header = true)", "s3:///in/*.csv"),
		"f/p/pick.sql": "-- pipeline\n-- $file (s3object) = 's3:///in/[ab].csv'\nSELECT count(*) AS n FROM read_csv($file, header = true)",
	})
	w.store(files{"in/a.csv": "name\na", "in/b.csv": "name\nb"})
	w.run().only("pick").expectResult(t, `[{"n": 2}]`)
	w.store(files{"in/[a].csv": "name\n[a]", "in/?.csv": "name\n?", `in/\a.csv`: "name\n\\a"})
	w.run("--from", "load")
	w.run("--from", "land", "--arg", `land:names=["*", "[b]"]`)
	w.expectRows("SELECT name FROM loaded ORDER BY name", `* ? [a] [b] \a a b`)
}
