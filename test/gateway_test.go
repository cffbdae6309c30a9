package test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
)

func TestTheBundledS3ServerHoldsALake(t *testing.T) {
	t.Parallel()
	w, volume := newWorkspace(t, files{"f/p/t.sql": table("t", "key=id", "SELECT range AS id, random() AS n FROM range(3)")}), t.TempDir()
	w.ok("prepare-s3-volume", volume, "lake")
	w.write(files{"millrace.yaml": "storages:\n  default: " + storageYAML(testenv.GatewayOver(t, volume+"/buckets", "lake"))})
	w.run()
	w.run()
	w.ok("query", "--write", `CREATE TABLE parts (p TEXT); ALTER TABLE parts SET PARTITIONED BY (p); INSERT INTO parts VALUES ('a b/é''%?')`)
	// This file goes up in several parts.
	w.onTwoCores().ok("query", "--write", "CREATE TABLE large AS SELECT range AS id, hash(range) AS h FROM range(10_000_000)")
	w.ok("query", "--write", "DELETE FROM large WHERE id = 7")
	w.ok("ducklake", "maintain")
	w.ok("ducklake", "verify")
	const query = "SELECT (SELECT count(*) FROM t) || ' ' || (FROM parts) || ' ' || (SELECT count(*) FROM large WHERE h = hash(id))"
	if got := stockQuery(t, w.ok("ducklake", "attach"), query); got != "3 a b/é'%? 9999999" {
		t.Errorf("a stock DuckDB reads %s", got)
	}
}

func TestWhatMinIOEncryptedOrCompressedStopsTheImportAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	minio := newContainer(t, "minio", nil)
	minio.mount("/data")
	minio.env = map[string]string{
		"MINIO_ROOT_USER": "millrace", "MINIO_ROOT_PASSWORD": "a-password", "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": minio.root.dir,
		"MINIO_COMPRESSION_ENABLE": "on", "MINIO_KMS_SECRET_KEY": "key:" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
	}
	minio.start([]string{"sh", "-c", "mkdir /data/lake && exec minio server --quiet --address 0.0.0.0:9000 /data"})
	client := testenv.S3Client(settings.Storage{Region: "us-east-1", Endpoint: "http://" + minio.address("9000"), AccessKey: "millrace", SecretKey: "a-password"})
	for state, encryption := range map[string]types.ServerSideEncryption{"compressed": "", "encrypted": types.ServerSideEncryptionAes256} {
		minio.awaitCheck("first write", func() bool {
			err := errOf(client.PutObject(t.Context(), &s3.PutObjectInput{
				Bucket: aws.String("lake"), Key: aws.String("rows.csv"), Body: strings.NewReader(strings.Repeat("1,2\n", 9999)), ServerSideEncryption: encryption,
			}))
			// MinIO takes writes before it has read its settings.
			meta, _ := os.ReadFile(minio.root.path("data/lake/rows.csv/xl.meta"))
			return err == nil && strings.Contains(strings.ToLower(string(meta)), strings.TrimSuffix(state, "ed")+"ion")
		})
		minio.exec([]string{"millrace", "prepare-s3-volume", "/data/_versitygw", "lake", "--minio=/data"}).
			expectExit(1).says("cannot import lake/rows.csv", "MinIO has "+state+" it", "stay on MinIO")
	}
	if _, err := os.Stat(minio.root.path("data/_versitygw")); err == nil {
		t.Error("the gateway's folder was made")
	}
}
