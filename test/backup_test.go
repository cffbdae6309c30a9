package test

import (
	"bytes"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// copyBucket keeps each object's metadata and not its time, and goes backwards, since no order is promised.
func copyBucket(t *testing.T, from, to settings.Storage) {
	source, target, keys := testenv.S3Client(from), testenv.S3Client(to), map[string]bool{}
	for pages := s3.NewListObjectsV2Paginator(source, &s3.ListObjectsV2Input{Bucket: &from.Bucket}); pages.HasMorePages(); {
		for _, object := range must(pages.NextPage(t.Context())).Contents {
			keys[*object.Key] = true
		}
	}
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(keys))) {
		object := must(source.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &from.Bucket, Key: &key}))
		body := must(io.ReadAll(object.Body))
		succeeds(t, object.Body.Close())
		must(target.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &to.Bucket, Key: &key, Body: bytes.NewReader(body), Metadata: object.Metadata}))
	}
}

func postgresTool(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.Command(must(testenv.PostgresProgram(name)), args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

// The steps are those of docs/failures.md.
func TestABackupIsRestoredOnNewServersWithItsCursorsInboxesStreamsAndHistory(t *testing.T) {
	t.Parallel()
	f := &fleet{workspace: newWorkspace(t, ingestion(pagedExtractor)), address: freeAddress()}
	f.env = []string{"MILLRACE_SERVER=http://" + f.address, "MILLRACE_TOKEN=" + fleetToken}
	newSite := func() (minio *testenv.Broker, bucket settings.Storage, catalog string) {
		minio, bucket = testenv.OwnS3(t)
		f.nats, catalog = testenv.NATS(t), testenv.Postgres(t)
		f.config = "workspace: prod\nstorages:\n  default: " + storageYAML(bucket) + "\nlakes:\n  main: {catalog: \"" + catalog + "\"}\n"
		return minio, bucket, catalog
	}
	minio, bucket, catalog := newSite()
	f.write(files{"f/p/events.sql": table("events", "append\n-- tag loader", "SELECT id FROM read_json_auto('"+landed+"')", landed)})
	topic := kafkaChannel(t, 1)
	topic.publish(numbered(0, 10)...)
	source := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
	f.write(topic.loads("clicks", eventColumns))
	f.write(mirrorOf("items"))
	f.write(files{"f/p/db.resource.yaml": source.db.resource("")})
	site := f.site(fleetToken)
	awaitStreams := func(clicks, items string) {
		site.awaitCell("SELECT count(*) || ' ' || count(DISTINCT payload) FROM clicks", clicks+" "+clicks)
		site.awaitCell("SELECT count(*) FROM items", items)
	}
	dispatcher, extractor, loader := f.dispatcher(), f.worker("extractor", "default"), f.worker("loader", "loader")
	stop := func(programs ...*process) {
		for _, p := range programs {
			p.signal(syscall.SIGTERM)
			p.expectExit(0)
		}
	}
	f.ok("deploy")
	awaitStreams("10", "1")
	first := f.run().only("extract")
	snapshot := f.rows("SELECT max(snapshot_id) FROM events")
	// Two pages wait in the loader's inbox when the backup is taken.
	stop(loader)
	waiting := f.startRun("--arg", "extract:pages=3")
	testenv.Eventually(t, "the extractor has run twice", func() bool { return len(f.history("--status", "succeeded").all("extract")) == 2 })
	waiting.kill()

	stop(extractor, dispatcher)
	dump, saved := filepath.Join(t.TempDir(), "lake.dump"), testenv.S3(t)
	postgresTool(t, "pg_dump", "--format=custom", "--file", dump, catalog)
	copyBucket(t, bucket, saved)

	// The sources are read on after the backup, and then all that the site has is lost.
	topic.publish(numbered(10, 20)...)
	source.exec("INSERT INTO items VALUES (2)")
	position := source.sourceRows("SELECT pg_current_wal_lsn()")
	dispatcher, extractor = f.dispatcher(), f.worker("extractor", "default")
	awaitStreams("20", "2")
	testenv.Eventually(t, "both sources have been acknowledged", func() bool {
		return topic.drained() && source.sourceRows("SELECT confirmed_flush_lsn >= '"+position+"' FROM pg_replication_slots") == "t"
	})
	stop(extractor, dispatcher)
	succeeds(t, minio.Kill())

	_, bucket, catalog = newSite()
	postgresTool(t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", catalog, dump)
	copyBucket(t, saved, bucket)
	succeeds(t, must(kadm.NewClient(testenv.Kafka(t).Client(t)).DeleteGroup(t.Context(), topic.name)).Err)
	f.launchDispatcher().expectExit(1).says("--accept-empty-log")
	f.dispatcher("--accept-empty-log")
	f.ok("ducklake", "verify")
	f.worker("new", "default,loader")

	site.awaitTrigger("f/p/items", inState(api.TriggerNeedsResync))
	f.ok("triggers", "resync", "items")
	awaitStreams("20", "2")
	site.awaitCell("SELECT n FROM total", "15")
	f.run("--arg", "extract:pages=4").only("events")
	f.expectRows("FROM total", "20,20")
	f.expectRows("SELECT count(*) FROM events AT (VERSION => "+snapshot+")", "5")
	if all := f.history().all("extract"); len(all) != 3 || all[2].ID != first.ID {
		t.Errorf("history has %+v", all)
	}
}
