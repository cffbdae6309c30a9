package s3volume_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage/s3volume"
	"github.com/millrace/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func noise(size int) []byte {
	return testenv.Must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{byte(size)}), int64(size))))
}

// bucket is one on either server.
type bucket struct {
	t *testing.T
	settings.Storage
}

func (b bucket) client() *s3.Client { return testenv.S3Client(b.Storage) }

// put uploads in parts from 5 MiB on.
func (b bucket) put(key string, body []byte) {
	uploader := transfermanager.New(b.client(), func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold = 5<<20, 5<<20
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	})
	testenv.Must(uploader.UploadObject(b.t.Context(), &transfermanager.UploadObjectInput{
		Bucket: &b.Bucket, Key: &key, Body: bytes.NewReader(body), ContentType: aws.String("text/csv"), CacheControl: aws.String("no-cache"),
		Metadata: map[string]string{"millrace-stamp": fmt.Sprint("stamp-", len(body)), "Other": `a "b"`}, Tagging: aws.String("team=data"),
	}))
}

func (b bucket) remove(key string) {
	testenv.Must(b.client().DeleteObject(b.t.Context(), &s3.DeleteObjectInput{Bucket: &b.Bucket, Key: &key}))
}

// describe gives all that a client can learn of each object.
func (b bucket) describe() map[string]string {
	all, client, ctx := map[string]string{}, b.client(), b.t.Context()
	for _, listed := range testenv.Must(client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &b.Bucket})).Contents {
		if all[*listed.Key] = "a folder"; strings.HasSuffix(*listed.Key, "/") {
			continue
		}
		o := testenv.Must(client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Bucket, Key: listed.Key}))
		text := fmt.Sprintf("%x", sha256.Sum256(testenv.Must(io.ReadAll(o.Body))))
		testenv.Must(0, o.Body.Close())
		for _, tag := range testenv.Must(client.GetObjectTagging(ctx, &s3.GetObjectTaggingInput{Bucket: &b.Bucket, Key: listed.Key})).TagSet {
			text += " " + *tag.Key + "=" + *tag.Value
		}
		all[*listed.Key] = fmt.Sprintln(text, *listed.Size, *listed.ETag, *o.ETag, o.LastModified, aws.ToString(o.ContentType), aws.ToString(o.CacheControl), o.Metadata)
	}
	return all
}

func (b bucket) expect(want map[string]string) {
	b.t.Helper()
	if got := b.describe(); !maps.Equal(got, want) {
		b.t.Fatalf("the bucket holds\n%v\nwant\n%v", got, want)
	}
}

// volume has the gateway's folder inside MinIO's drive, as Compose does.
type volume struct {
	s3volume.Volume
	t      *testing.T
	server *testenv.Server
	minio  bucket
}

func newVolume(t *testing.T) *volume {
	server, storage := testenv.OwnS3(t)
	drive := filepath.Join(server.Folder(), "data")
	return &volume{s3volume.Volume{Gateway: filepath.Join(drive, "_versitygw"), Bucket: "millrace", MinIO: drive, Log: t.Output()}, t, server, bucket{t, storage}}
}

// fill covers data that is inline, in one block, in several, and in several parts.
func (v *volume) fill() map[string]string {
	for _, size := range []int{0, 1, 100 << 10, 300 << 10, 1 << 20, 2<<20 + 7, 11<<20 + 3} {
		v.minio.put(fmt.Sprint("sizes/", size), noise(size))
	}
	for _, key := range []string{`in/it's "so" <?#&=*;> é世%20.csv`, "in/xl.meta", ".hidden", "folder/", "replaced", "deleted"} {
		v.minio.put(key, nil)
	}
	v.minio.put("replaced", noise(200<<10))
	v.minio.remove("deleted")
	all := v.minio.describe()
	if len(all) != 12 {
		v.t.Fatalf("MinIO holds %v", all)
	}
	testenv.Must(0, v.server.Kill())
	return all
}

func (v *volume) serve(name string) bucket {
	v.t.Helper()
	testenv.Check(v.t, v.Prepare(v.t.Context()))
	return bucket{v.t, testenv.GatewayOver(v.t, filepath.Join(v.Gateway, "buckets"), name)}
}

func (v *volume) minioFiles() (size int64) {
	testenv.Must(0, filepath.WalkDir(filepath.Join(v.MinIO, v.minio.Bucket), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			size += testenv.Must(entry.Info()).Size()
		}
		return err
	}))
	return size
}

func TestEveryObjectIsImportedOnceAndARollbacksWritesFollow(t *testing.T) {
	v := newVolume(t)
	want := v.fill()
	gateway := v.serve(v.minio.Bucket)
	gateway.expect(want)

	gateway.remove("sizes/1")
	gateway.put("replaced", []byte("by the gateway"))
	want = gateway.describe()
	v.serve(v.minio.Bucket).expect(want)

	testenv.Must(0, v.server.Start())
	if all := v.minio.describe(); len(all) != 12 {
		t.Errorf("after a rollback MinIO holds %v", all)
	}
	v.minio.put("late", []byte("after the rollback"))
	want["late"] = v.minio.describe()["late"]
	testenv.Must(0, v.server.Kill())
	v.serve(v.minio.Bucket).expect(want)
}

// stopAfter is cancelled once it has been asked so many times.
type stopAfter struct {
	context.Context
	asks int
}

func (s *stopAfter) Err() error {
	if s.asks--; s.asks < 0 {
		return context.Canceled
	}
	return nil
}

func TestAVolumeWithNoRoomForTwoCopiesHasItsObjectsMovedThoughInterrupted(t *testing.T) {
	v := newVolume(t)
	want := v.fill()
	s3volume.LeaveRoom(t, 1<<20)
	if err := v.Prepare(&stopAfter{t.Context(), 8}); !errors.Is(err, context.Canceled) || v.minioFiles() == 0 {
		t.Fatalf("the interrupted import gave %v", err)
	}
	v.serve(v.minio.Bucket).expect(want)
	if left := v.minioFiles(); left != 0 {
		t.Errorf("MinIO's files still take %d bytes", left)
	}
}

func TestAVersionedBucketGivesItsLatestVersionsAndKeepsItsOlderOnes(t *testing.T) {
	v := newVolume(t)
	testenv.Must(v.minio.client().PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &v.minio.Bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	}))
	for _, text := range []string{"first", "second"} {
		v.minio.put("kept", []byte(text))
		v.minio.put("deleted", []byte(text))
	}
	v.minio.remove("deleted")
	want := v.minio.describe()
	testenv.Must(0, v.server.Kill())
	before := v.minioFiles()
	s3volume.LeaveRoom(t, 0)
	if v.serve(v.minio.Bucket).expect(want); len(want) != 1 || v.minioFiles() != before {
		t.Errorf("of %v, MinIO's files went from %d to %d bytes", want, before, v.minioFiles())
	}
}

func TestADamagedObjectStopsTheImportUntilItIsRestored(t *testing.T) {
	v := newVolume(t)
	want := v.fill()
	flip := func(at int) func([]byte) []byte {
		return func(content []byte) []byte { content[(at+len(content))%len(content)] ^= 1; return content }
	}
	for _, c := range []struct {
		file   string
		damage func([]byte) []byte
		want   string
	}{
		{"sizes/1/xl.meta", flip(4), "unknown format"},
		{"sizes/1/xl.meta", flip(60), "xl.meta does not match its checksum"},
		{"sizes/1/xl.meta", flip(-1), "data does not match its checksum"},
		{"sizes/11534339/*/part.2", flip(3 << 20), "data does not match its checksum"},
		{"sizes/11534339/*/part.3", func(content []byte) []byte { return content[:len(content)-1] }, "cut short"},
	} {
		file := testenv.Must(filepath.Glob(filepath.Join(v.MinIO, v.minio.Bucket, c.file)))[0]
		whole := testenv.Must(os.ReadFile(file))
		testenv.Must(0, os.WriteFile(file, c.damage(bytes.Clone(whole)), 0o600))
		if err := fmt.Sprint(v.Prepare(t.Context())); !strings.Contains(err, c.want) || !strings.Contains(err, "fix: restore "+v.MinIO+"/own/sizes/1") {
			t.Errorf("damage to %s gave %s", c.file, err)
		}
		testenv.Must(0, os.WriteFile(file, whole, 0o600))
	}
	v.serve(v.minio.Bucket).expect(want)
}

func TestAKeyThatIsAlsoAFolderIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	v := newVolume(t)
	v.minio.put("out/part", nil)
	v.minio.put("out", nil)
	testenv.Must(0, v.server.Kill())
	if err := v.Prepare(t.Context()); !strings.Contains(fmt.Sprint(err), "own/out is an object too") {
		t.Errorf("the import gave %v", err)
	}
	if _, err := os.Stat(v.Gateway); err == nil {
		t.Error("the gateway's folder was made")
	}
}
