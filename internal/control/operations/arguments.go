package operations

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// givenArguments checks a request's arguments and uploads against the scripts, and groups them by script.
func givenArguments(d *deploy.Deployment, request api.RunRequest) (map[string]jobs.Args, error) {
	given := map[string]jobs.Args{}
	for i, argument := range slices.Concat(request.Args, request.Uploads) {
		script, err := d.FindScript(request.Folder, argument.Script)
		if err != nil {
			return nil, err
		}
		name, err := ParameterName(script, argument.Name, i >= len(request.Args))
		if err != nil {
			return nil, err
		}
		if given[script.Path] == nil {
			given[script.Path] = jobs.Args{}
		}
		given[script.Path][name] = argument.Value
	}
	return given, nil
}

// ParameterName gives the parameter that takes an argument or an upload. It refuses a name that the script would silently drop.
func ParameterName(script *deploy.Script, name string, isUpload bool) (string, error) {
	var all, objects []string
	for _, param := range script.Params {
		if all = append(all, param.Name); param.Object {
			objects = append(objects, param.Name)
		}
	}
	switch {
	case len(script.Errors) > 0:
		// Its parameters may be misread, and its own errors are about to refuse the run.
		return name, nil
	case isUpload && name == "" && len(objects) == 1:
		return objects[0], nil
	case isUpload && name == "" && len(objects) == 0:
		return "", diagnostic.InvalidArgument.Errorf("%s has no S3Object parameter to take the upload", script.Path).WithFix("declare one, such as `-- $file (s3object)` or `file: wmill.S3Object`")
	case isUpload && name == "":
		return "", diagnostic.InvalidArgument.Errorf("%s takes several objects", script.Path).WithFixf("name one, as in --upload %s:%s=<file>", script.Path, objects[0])
	case slices.Contains(all, name) || script.AnyParams || namesPartition(script, name):
		return name, nil
	case len(all) == 0:
		return "", fmt.Errorf("%s takes no arguments, so it has no %q", script.Path, name)
	}
	return "", diagnostic.InvalidArgument.Errorf("%s has no parameter %q", script.Path, name).WithFixf("use one of %s", strings.Join(all, ", "))
}
