package operations_test

import (
	"io"
	"testing"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/app/local"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/config/version"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

func TestANewCompilerRedeploysUnchangedFilesAndRerunsNothing(t *testing.T) {
	config := testenv.Must(settings.Load(t.TempDir(), ""))
	session := testenv.Must(local.Open(t.Context(), local.Options{Settings: config, Slots: 1, Logger: zap.NewNop(), Progress: io.Discard}))
	defer session.Close(t.Context())
	deploy := func(request api.DeployRequest) api.Deployed {
		return testenv.Must(session.Deploy(t.Context(), request))
	}
	deploy(api.DeployRequest{Files: map[string][]byte{"f/p/a.sh": []byte("# pipeline\necho 1")}})
	second := api.DeployRequest{Files: map[string][]byte{"f/p/a.sh": []byte("# pipeline\necho 2")}}
	deploy(second)

	defer func(build string) { version.Build = build }(version.Build)
	version.Build = "next"
	// A script is listed as a difference if its hash changes.
	if upgraded := deploy(second); !upgraded.Changed || len(upgraded.Differences) > 0 || deploy(second).Changed {
		t.Errorf("the first deploy after an upgrade gave %+v, and the next must change nothing", upgraded)
	}
	if back := deploy(api.DeployRequest{Rollback: true}); len(back.Differences) != 1 {
		t.Errorf("a rollback must return to the earlier files, and gave %+v", back)
	}
}
