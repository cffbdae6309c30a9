package engine_test

import (
	"maps"
	"testing"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
)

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
