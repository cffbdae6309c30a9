package test

import (
	"bytes"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// storedObject has an object's metadata, and not its time.
type storedObject struct {
	Key      string
	Metadata map[string]string
	Body     []byte
}

func everyKey(string) bool { return true }

func readObjects(t *testing.T, bucket settings.Storage, wanted func(key string) bool) (objects []storedObject) {
	client := testenv.S3Client(bucket)
	for pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: &bucket.Bucket}); pages.HasMorePages(); {
		for _, listed := range must(pages.NextPage(t.Context())).Contents {
			if !wanted(*listed.Key) {
				continue
			}
			object := must(client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &bucket.Bucket, Key: listed.Key}))
			objects = append(objects, storedObject{Key: *listed.Key, Metadata: object.Metadata, Body: must(io.ReadAll(object.Body))})
			noError(t, object.Body.Close())
		}
	}
	return objects
}

func writeObjects(t *testing.T, bucket settings.Storage, objects []storedObject) {
	client := testenv.S3Client(bucket)
	for _, o := range objects {
		must(client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket.Bucket, Key: &o.Key, Body: bytes.NewReader(o.Body), Metadata: o.Metadata}))
	}
}

// copyObjects writes in reverse order of keys, since no backup tool promises an order.
func copyObjects(t *testing.T, from, to settings.Storage, wanted func(key string) bool) {
	objects := readObjects(t, from, wanted)
	slices.Reverse(objects)
	writeObjects(t, to, objects)
}

// useNewServers gives the programs that start from here on an empty NATS server, S3 server and catalog.
func (f *fleet) useNewServers() (minio *testenv.Server, bucket settings.Storage, catalog string) {
	minio, bucket = testenv.OwnS3(f.t)
	f.nats, catalog = testenv.NATS(f.t), testenv.Postgres(f.t)
	f.config = fleetSettings(bucket, catalog)
	return minio, bucket, catalog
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
	f := newFleetOn(t, ingestion(pagedExtractor), "", "")
	minio, bucket, catalog := f.useNewServers()
	f.write(files{"f/p/events.sql": table("events", "append\n-- tag loader", "SELECT id FROM read_json_auto('"+landed+"')", landed)})
	topic := kafkaChannel(t, 1)
	topic.publish(numbered(0, 10)...)
	source := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)")
	f.write(topic.loaderFiles("clicks", eventColumns))
	f.write(mirrorOf("items"))
	f.write(files{"f/p/db.resource.yaml": source.db.resource("")})
	site := f.site(fleetToken)
	awaitStreams := func(clicks, items string) {
		site.awaitCell("SELECT count(*) || ' ' || count(DISTINCT payload) FROM clicks", clicks+" "+clicks)
		site.awaitCell("SELECT count(*) FROM items", items)
	}
	dispatcher, extractor, loader := f.dispatcher(), f.worker("extractor", "default"), f.worker("loader", "loader")
	f.ok("deploy")
	awaitStreams("10", "1")
	first := f.run().only("extract")
	snapshot := f.rows("SELECT max(snapshot_id) FROM events")
	// Two pages wait in the loader's inbox when the backup is taken.
	terminate(loader)
	waiting := f.startRun("--arg", "extract:pages=3")
	testenv.Eventually(t, "the extractor has run twice", func() bool { return len(f.history("--status", "succeeded").all("extract")) == 2 })
	waiting.kill()

	terminate(extractor, dispatcher)
	dump, saved := filepath.Join(t.TempDir(), "lake.dump"), testenv.S3(t)
	postgresTool(t, "pg_dump", "--format=custom", "--file", dump, catalog)
	copyObjects(t, bucket, saved, everyKey)

	// The sources are read on after the backup, and then all the fleet's servers are lost.
	topic.publish(numbered(10, 20)...)
	source.exec("INSERT INTO items VALUES (2)")
	position := source.sourceRows("SELECT pg_current_wal_lsn()")
	dispatcher, extractor = f.dispatcher(), f.worker("extractor", "default")
	awaitStreams("20", "2")
	testenv.Eventually(t, "both sources have been acknowledged", func() bool {
		return topic.drained() && source.sourceRows("SELECT confirmed_flush_lsn >= '"+position+"' FROM pg_replication_slots") == "t"
	})
	terminate(extractor, dispatcher)
	noError(t, minio.Kill())

	_, bucket, catalog = f.useNewServers()
	postgresTool(t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", catalog, dump)
	copyObjects(t, saved, bucket, everyKey)
	noError(t, must(kadm.NewClient(testenv.Kafka(t).Client(t)).DeleteGroup(t.Context(), topic.name)).Err)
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
