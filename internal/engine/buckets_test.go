package engine_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

func TestALakeBehindAGatewayIsMaintainedAndExplainsItsStorage(t *testing.T) {
	t.Parallel()
	for name, newBucket := range map[string]func(testing.TB) settings.Storage{"azure": testenv.Azure, "gcs": testenv.GCS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, cloudStorage(newBucket))
			bucket := f.config.Settings.Storages["bucket"]
			store, err := storage.NewSet(f.config.Settings).Store(t.Context(), "bucket")
			f.check(err)
			f.check(storage.WriteAll(t.Context(), store, "lake/main/main/t/orphan.parquet", []byte("x")))
			f.check(storage.WriteAll(t.Context(), store, "lake/mainly.parquet", []byte("x")))
			f.run(managed("t", assets.Replace, "SELECT 1 AS n"))
			f.run(managed("t", assets.Replace, "SELECT 2 AS n"))
			f.run(script("ATTACH 'ducklake' AS dl; CALL ducklake_expire_snapshots('dl', older_than => now());" +
				"CALL ducklake_cleanup_old_files('dl', cleanup_all => true); CALL ducklake_delete_orphaned_files('dl', cleanup_all => true)"))
			left, err := store.List(t.Context(), "")
			if f.check(err); len(left) != 2 || left[1].Key != "lake/mainly.parquet" {
				t.Fatalf("after a clean-up the storage holds %+v", left)
			}
			newPool(t, f.config).scalar("FROM ducklake.main.t", "2")

			elsewhere, changed := f.config, *f.config.Settings
			changed.Storages = maps.Clone(changed.Storages)
			absent := bucket
			absent.Bucket = "absent"
			changed.Storages["bucket"], elsewhere.Settings = absent, &changed
			lost := newPool(t, elsewhere)
			lost.fails(script("FROM ducklake.main.t"), "absent does not exist", "correct storages.bucket")
			lost.fails(managed("u", assets.Replace, "SELECT 1 AS n"), "absent does not exist", "correct storages.bucket")

			f.check(store.Delete(t.Context(), left[0].Key))
			newPool(t, f.config).fails(script("FROM ducklake.main.t"), bucket.URL("lake/main")+strings.TrimPrefix(left[0].Key, "lake/main/"))

			// The setting makes DuckDB send parts of 5 MiB.
			f.run(script("SET s3_uploader_max_filesize = '50GB'; CREATE TABLE ducklake.main.large AS SELECT range AS n, hash(range) AS h FROM range(1200000)"))
			newPool(t, f.config).scalar("SELECT [count(*) FILTER (h = hash(n)), current_setting('http_timeout')::INT] FROM ducklake.main.large", "[1200000,600]")
		})
	}
}

func TestALakeOnS3IsMaintainedWithinItsFolderAndExplainsARefusal(t *testing.T) {
	t.Parallel()
	f := setUp(t, s3Storage)
	bucket := f.config.Settings.Storages["bucket"]
	store, err := storage.NewSet(f.config.Settings).Store(t.Context(), "bucket")
	f.check(err)
	for _, key := range []string{"lake/main/main/t/orphan.parquet", "lake/neighbour.txt"} {
		f.check(storage.WriteAll(t.Context(), store, key, []byte("x")))
	}
	f.run(script(clientPreamble + `CREATE TABLE t (p TEXT); CALL dl.set_option('hive_file_pattern', true); ALTER TABLE t SET PARTITIONED BY (p);
		INSERT INTO t VALUES ('a b+é''%?&'); CALL ducklake_delete_orphaned_files('dl', cleanup_all => true)`))
	left, err := store.List(t.Context(), "")
	if f.check(err); len(left) != 2 || left[1].Key != "lake/neighbour.txt" {
		t.Fatalf("after a clean-up the storage holds %+v", left)
	}
	newPool(t, f.config).scalar("SELECT p = 'a b+é''%?&' FROM ducklake.main.t", "true")
	f.fails(script(clientPreamble+"SELECT content FROM read_text('s3:' || '"+bucket.URL("lake/main")[len("s3:"):]+"../neighbour.txt')"), "HTTP")

	refused, changed := f.config, *f.config.Settings
	changed.Storages, bucket.SecretKey = maps.Clone(changed.Storages), "wrong"
	changed.Storages["bucket"], refused.Settings = bucket, &changed
	newPool(t, refused).fails(managed("u", assets.Replace, "SELECT 1 AS n"), bucket.URL("lake/main"), "check the key of storages.bucket")
}
