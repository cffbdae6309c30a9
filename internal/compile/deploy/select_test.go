package deploy_test

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
)

// diamond has top feeding left and right, which feed bottom; an upload with a child; and a second folder.
func diamond(t *testing.T) *deploy.Deployment {
	return compile(t, files{
		"f/p/top.duckdb.sql": table("top", ""),
		"f/p/left.sql":       table("l", "top"),
		"f/p/sub/right.sql":  table("r", "top"),
		"f/p/bottom.sql":     table("bottom", "l r"),
		"f/p/upload.sql":     table("upload", "", "on data_upload", "$file (s3object)"),
		"f/p/tidy.sql":       table("tidy", "upload"),
		"f/p/helper.py":      "",
		"f/pp/left.sql":      table("report", "bottom"),
	})
}

// describe marks roots with * and the nodes that are left out with -.
func describe(selection deploy.Selection) string {
	var words []string
	for _, node := range selection.Nodes {
		word := path.Base(node.Path)
		if selection.Roots[node.Path] {
			word += "*"
		}
		words = append(words, word)
	}
	for _, node := range selection.LeftOut {
		words = append(words, "-"+path.Base(node.Path))
	}
	return strings.Join(words, " ")
}

func TestSelect(t *testing.T) {
	d := diamond(t)
	for _, test := range []struct{ folder, from, to, bound, want string }{
		{folder: "p", want: "top* left right bottom tidy -upload"},
		{folder: "f/pp/", want: "left*"},
		{folder: "p", bound: "f/p/upload", want: "top* left right bottom upload* tidy"},
		{folder: "p", from: "upload", want: "upload* tidy"},
		{folder: "p", from: "left.sql", want: "left* bottom"},
		{folder: "p", to: "right ducklake://main/L", want: "top* left right"},
		{folder: "p", from: "f/p/top.duckdb.sql", to: "main/r", want: "top* right"},
		{folder: "px", want: "error: did you mean p?"},
		{folder: "p", from: "botom", want: "error: did you mean f/p/bottom?"},
		{folder: "p", from: "helper", want: "error: not a node"},
		{folder: "p", from: "f/pp/left", want: "error: not in f/p"},
		{folder: "p", from: "left", to: "right", want: "error: does not lead to right"},
		{folder: "p", to: "ducklake://main/tiddy", want: "error: did you mean ducklake://main/tidy?"},
		{folder: "p", from: "left", bound: "f/p/upload", want: "error: not among the nodes"},
	} {
		selection, err := d.Select(test.folder, test.from, strings.Fields(test.to), map[string]bool{test.bound: test.bound != ""})
		if cause, fails := strings.CutPrefix(test.want, "error: "); fails {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%+v: got the error %v", test, err)
			}
		} else if got := describe(selection); got != test.want || err != nil {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestLookups(t *testing.T) {
	d := diamond(t)
	if got := d.Folders(); !slices.Equal(got, []api.Folder{{Name: "p", Nodes: 6}, {Name: "pp", Nodes: 1}}) {
		t.Errorf("got the folders %v", got)
	}
	for folder, want := range map[string]string{"": "", "etl/": "f/etl", "./f/etl/sub": "f/etl/sub", "g": "f/g", "u/bo": "u/bo"} {
		if got := deploy.FolderPath(folder); got != want {
			t.Errorf("FolderPath(%q) = %q, want %q", folder, got, want)
		}
	}
	if script, err := d.FindScript("", "right"); err != nil || script.Path != "f/p/sub/right" {
		t.Errorf("got %v, %v", script, err)
	}
	if _, err := d.FindScript("", "left"); err == nil || !strings.Contains(err.Error(), "f/p/left or f/pp/left") {
		t.Errorf("got %v for an ambiguous name", err)
	}
}
