package s3volume_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/storage/s3volume"
	"github.com/millrace/millrace/internal/testenv"
)

func TestWhatTheGatewayWritesIsSyncedOrTheLogSaysOtherwise(t *testing.T) {
	var log strings.Builder
	dir := t.TempDir()
	testenv.Must(0, s3volume.Volume{Gateway: dir, Bucket: "millrace", MinIO: filepath.Join(dir, "absent"), Log: &log}.Prepare(t.Context()))
	bucket{t, testenv.GatewayOver(t, filepath.Join(dir, "buckets"), "millrace")}.put("new/key", []byte("x"))

	canSync := exec.Command("chattr", "+S", t.TempDir()).Run() == nil
	if warns := strings.Contains(log.String(), "power failure"); warns == canSync {
		t.Fatalf("chattr can set the flag: %t, and the log is %q", canSync, &log)
	}
	for _, name := range []string{"new", "new/key"} {
		listing, _ := exec.Command("lsattr", "-d", filepath.Join(dir, "buckets", "millrace", name)).Output()
		if flags, _, _ := strings.Cut(string(listing), " "); strings.Contains(flags, "S") != canSync {
			t.Errorf("%s has the flags %s", name, flags)
		}
	}
}
