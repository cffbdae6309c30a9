package values_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
)

func view(t *testing.T, resources map[string]string) values.View {
	folders, err := storage.NewSet(&settings.Settings{
		Workspace: "w", Storages: map[string]settings.Storage{settings.DefaultStorage: {Path: t.TempDir()}},
	}).SystemFolders(t.Context())
	testenv.Check(t, err)
	d := &deploy.Deployment{
		Variables: map[string]deploy.Variable{"v": {Value: `"$res:a"`}, "fixed": {Value: "file"}}, Resources: map[string]deploy.Resource{},
	}
	for path, value := range resources {
		d.Resources[path] = deploy.Resource{Value: json.RawMessage(value)}
	}
	return values.View{Store: values.Store{Folder: folders.Values, Keys: &secrets.Keyring{}, Configured: map[string]string{"fixed": "settings"}}, Deployment: d}
}

func TestReferences(t *testing.T) {
	v := view(t, map[string]string{
		"a": `{"$var:v" : ["$var:v", 12345678901234567890], "b":"$res:b", "c": "x $var:v"}`, "b": `"$var:fixed"`,
		"loop": `["$res:loop"]`, "dangling": `{"k": "$var:none"}`,
	})
	want := `{"$var:v" : ["\"$res:a\"", 12345678901234567890], "b":"settings", "c": "x $var:v"}`
	if got, err := v.Resource(t.Context(), "a"); string(got) != want {
		t.Errorf("got %s (%v)", got, err)
	}
	for path, want := range map[string]string{"loop": "loop -> loop", "dangling": "variable none does not exist"} {
		if _, err := v.Resource(t.Context(), path); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, values.ErrNotFound) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestAScriptsValueWinsUntilTheFileIsEdited(t *testing.T) {
	v := view(t, nil)
	expect := func(want string) {
		t.Helper()
		if got, err := v.Variable(t.Context(), "v"); got.Value != want {
			t.Errorf("got %q (%v), want %q", got.Value, err, want)
		}
	}
	testenv.Check(t, v.SetVariable(t.Context(), "v", deploy.Variable{Value: "script"}))
	expect("script")
	v.Deployment.Variables["v"] = deploy.Variable{Value: "edited"}
	expect("edited")
	if err := v.SetVariable(t.Context(), "fixed", deploy.Variable{}); err == nil {
		t.Error("a variable of millrace.yaml was set, to no effect")
	}
}
