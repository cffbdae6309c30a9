package test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/testenv"
)

func TestChildRunsAndProgressOnOneSlot(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/parent.py": `
# pipeline
import os, time, wmill

def failure(call):
    try:
        call()
    except Exception as error:
        return str(error)

def main():
    wmill.set_progress(40)
    first, second = (wmill.run_script_by_path_async("f/lib/middle", {"n": n}) for n in (1, 10))
    results = [wmill.Windmill().wait_job(job) for job in (first, second)]
    assert [root for _, root in results] == [os.environ["WM_JOB_ID"]] * 2, results
    assert wmill.Windmill().get_job(first)["parent_job"] == os.environ["WM_JOB_ID"]
    assert wmill.get_result(first) == results[0]
    assert wmill.run_script_by_hash(wmill.Windmill().get_job(first)["script_hash"], {"n": 3})[0] == 6

    assert "f/lib/double.sh:2" in failure(lambda: wmill.run_script_by_path("f/lib/double", {"n": "1/0"}))
    assert "did you mean f/lib/double?" in failure(lambda: wmill.run_script_by_path("f/lib/doubel"))
    assert "does not run go scripts" in failure(lambda: wmill.run_script_by_path("f/lib/foreign"))
    assert "does not exist" in failure(lambda: wmill.get_job_status("unknown"))

    assert "whole number" in failure(lambda: wmill.run_script_by_path_async("f/lib/double", scheduled_in_secs=-1))

    never = wmill.run_script_by_path_async("f/lib/double", scheduled_in_secs=3600)
    assert wmill.get_job_status(never) == "WAITING"
    wmill.cancel_job(never)
    assert "cancelled" in failure(lambda: wmill.Windmill().wait_job(never))
    later = wmill.run_script_by_path_async("f/lib/flaky", scheduled_in_secs=1, tag="other", retry={"constant": {"attempts": 1, "seconds": 0}})
    assert wmill.Windmill().wait_job(later) == "second try"
    assert wmill.Windmill().get_job(later)["tag"] == "other"

    endless = wmill.run_script_by_path_async("f/lib/endless")
    while wmill.get_job_status(endless) != "RUNNING":
        time.sleep(0.02)
    wmill.cancel_job(endless)
    assert "cancelled" in failure(lambda: wmill.Windmill().wait_job(endless))
    return [[n for n, _ in results], wmill.get_progress(), wmill.get_progress(first), wmill.cancel_running(), wmill.worker_is_draining()]`,
		"f/lib/middle.ts": `
import * as wmill from "windmill-client"
export async function main(n: number) {
  await wmill.setProgress(75.5)
  return [Number(await wmill.runScriptByPath("f/lib/double", { n })), await wmill.getRootJobId()]
}`,
		"f/lib/flaky.py":  "import wmill\ndef main():\n    tried = wmill.get_state()\n    wmill.set_state(True)\n    assert tried\n    return 'second try'",
		"f/lib/double.sh": "n=\"$1\"\nlet 'm = n * 2'\necho $m", "f/lib/endless.sh": "sleep 3600", "f/lib/foreign.go": "package inner",
	})
	done := w.run("--slots", "1").only("parent")
	done.expectResult(t, `[[2, 20], 40, 75, {}, false]`)
	contains(t, w.ok("runs", "logs", done.ID), "progress 40%", "started f/lib/middle")
}

func TestAChildIsCancelledWithItsParent(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/parent.ts":    "// pipeline\nimport * as wmill from 'windmill-client'\nexport const main = () => wmill.runScriptByPath('f/lib/endless')",
		"f/lib/endless.sh": "sleep 3600",
	})
	p := w.startRun()
	p.awaitOutput("f/lib/endless running")
	w.ok("runs", "cancel", w.await("parent", "running").ID)
	p.expectExit(1)
	w.history().expect("parent:cancelled endless:cancelled")
}

func TestAScriptCancelsItsOtherRunsOnAnotherWorker(t *testing.T) {
	f := newFleet(t, files{
		"f/p/parent.py": `
# pipeline
import time, wmill
def main():
    old = wmill.run_script_by_path_async("f/lib/poll", tag="far")
    while wmill.get_progress(old) is None:
        time.sleep(0.02)
    return wmill.run_script_by_path("f/lib/poll", {"old": old})`,
		"f/lib/poll.py": `
import time, wmill
def main(old: str = ""):
    if old:
        return list(wmill.cancel_running()) == [old]
    wmill.set_progress(1)
    time.sleep(3600)`,
	})
	f.dispatcher()
	f.worker("near", "default")
	f.worker("far", "far")
	f.ok("deploy")
	f.run().expect("parent:succeeded poll:succeeded poll:cancelled").only("parent").expectResult(t, "true")
}

func TestThePartitionHelpersWriteSlices(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/from_python.py": `
# pipeline
import wmill
def main():
    lake = wmill.ducklake()
    for day, rows in (("mon's", 3), ("tue", 1), ("mon's", 2)):
        summary = lake.upsert_partition("sales", f"SELECT n FROM range({rows}) t(n)", partition=day).fetch_one()
    lake.append_partition("sales", "SELECT 9 AS n", partition="tue").fetch()
    return [summary["rows"], sorted(row["n"] for row in lake.read("sales", partition="tue").fetch())]`,
		"f/p/from_bun.ts": `
// pipeline
import { appendPartition, upsertPartition } from "windmill-client"
export async function main() {
  await appendPartition({ table: "stock", selectSql: "FROM (VALUES (1, 5), (2, 5)) t(id, n)", partition: "mon" }).execute()
  await upsertPartition({ table: "stock", selectSql: "SELECT 2 AS id, 7 AS n", partition: "mon", uniqueKey: "id" }).execute()
}`,
		"f/p/both.sql": table("totals", "", "SELECT (SELECT count(*) FROM ducklake.main.sales) AS sales, (SELECT sum(n) FROM ducklake.main.stock) AS stock"),
	})
	done := w.run().expect("from_python:succeeded from_bun:succeeded both:succeeded")
	done.only("from_python").expectResult(t, "[2, [0, 9]]")
	contains(t, w.ok("runs", "logs", done.only("from_bun").ID), "materialized ducklake://main/stock, partition mon, rows: 2")
	w.expectRows("FROM totals", "4,12")
}

func s3ResourceYAML(s settings.Storage) string {
	address := must(url.Parse(s.Endpoint))
	return fmt.Sprintf("resource_type: s3\nvalue: {bucket: %s, region: %s, endPoint: %s, port: %s, useSSL: false, pathStyle: true, accessKey: %s, secretKey: %s}\n",
		s.Bucket, s.Region, address.Hostname(), address.Port(), s.AccessKey, s.SecretKey)
}

func TestBoto3AndTheClientsReachStoragesAndResources(t *testing.T) {
	t.Parallel()
	cold, outside := testenv.S3(t), testenv.S3(t)
	w := newWorkspace(t, files{
		"millrace.yaml":             fmt.Sprintf("storages:\n  cold: %s\n", storageYAML(cold)),
		"f/p/outside.resource.yaml": s3ResourceYAML(outside),
		"f/p/land.py": `
# pipeline
import io, urllib.request
import boto3, wmill

def main(bucket: str):
    s3 = boto3.client("s3", **wmill.boto3_connection_settings())
    s3.head_bucket(Bucket="cold")
    s3.upload_fileobj(io.BytesIO(b"n\n" + b"1\n" * 5_000_000), "default", "Zoë's big+.csv")
    s3.copy_object(Bucket="cold", Key="in/ones.csv", CopySource={"Bucket": "default", "Key": "Zoë's big+.csv"})
    listed = [o["Key"] for o in s3.list_objects_v2(Bucket="default", Prefix="Zo")["Contents"]]
    s3.delete_object(Bucket="default", Key=listed[0])
    wmill.write_s3_file("s3://cold/in/ones.csv", wmill.load_s3_file("s3://cold/in/ones.csv") + b"7\n")

    wmill.write_s3_file({"s3": "note"}, b"theirs", "$res:f/p/outside")
    theirs = boto3.client("s3", **wmill.boto3_connection_settings("f/p/outside")).get_object(Bucket=bucket, Key="note")["Body"].read()
    link = wmill.get_presigned_s3_public_url("s3://cold/in/ones.csv")
    try:
        urllib.request.urlopen(link.replace("ones", "twos"))
    except urllib.error.HTTPError as error:
        return [listed, s3.list_objects_v2(Bucket="default", Prefix="Zo")["KeyCount"], theirs.decode(), urllib.request.urlopen(link).read()[-2:].decode(), error.code]`,
		"f/p/ones.sql": table("ones", "", "SELECT sum(n) AS n FROM 's3://cold/in/ones.csv'", "s3://cold/in/ones.csv"),
		"f/p/read.ts": `
// pipeline
// on ducklake://main/ones
import * as wmill from "windmill-client"
export async function main() {
  const note = new TextDecoder().decode(await wmill.loadS3File({ s3: "note" }, "f/p/outside"))
  const c: any = await wmill.denoS3LightClientSettings(undefined)
  const s3 = new Bun.S3Client({ endpoint: "http://" + c.endPoint, bucket: c.bucket, accessKeyId: c.accessKey, secretAccessKey: c.secretKey })
  await s3.write("from-bun", "ours")
  return [note, new TextDecoder().decode(await wmill.loadS3File("s3:///from-bun"))]
}`,
	})
	done := w.run("--arg", "land:bucket="+outside.Bucket)
	done.only("land").expectResult(t, `[["Zoë's big+.csv"], 0, "theirs", "7\n", 403]`)
	w.expectRows("FROM ones", "5000007")
	read := done.all("read")
	read[len(read)-1].expectResult(t, `["theirs", "ours"]`)
}

func TestPolarsAndDuckDBUseTheConnectionSettings(t *testing.T) {
	t.Parallel()
	outside := testenv.S3(t)
	w := newWorkspace(t, files{
		"f/p/outside.resource.yaml": s3ResourceYAML(outside),
		"f/p/light.py": `
# pipeline
import wmill
def main():
    wmill.write_s3_file("s3:///a.csv", b"n\n4\n", "f/p/outside")
    wmill.write_s3_file("s3:///settings.sql", wmill.duckdb_connection_settings("f/p/outside").connection_settings_str.encode())
    polars = wmill.polars_connection_settings("f/p/outside")
    return [polars.storage_options["aws_endpoint_url"], polars.s3fs_args["secret"]]`,
	})
	w.run().only("light").expectResult(t, fmt.Sprintf(`[%q, "***"]`, outside.Endpoint))
	connect := w.read(".millrace/storage/settings.sql")
	if got := stockQuery(t, connect, "SELECT n::TEXT FROM 's3://"+outside.Bucket+"/a.csv'"); got != "4" {
		t.Errorf("a stock DuckDB reads %s", got)
	}
	// The Python libraries are large.
	if !testenv.Long() {
		return
	}
	w.write(files{"f/p/heavy.py": `
# pipeline
import duckdb  # pin: duckdb==1.5.5
import polars, s3fs, wmill

def main(httpfs: str):
    sums = []
    for resource in ("", "f/p/outside"):
        settings = wmill.polars_connection_settings(resource)
        folder, options = f"s3://{settings.s3_bucket}/frames", settings.storage_options
        polars.DataFrame({"n": [1, 2]}).write_parquet(folder + "/a.parquet", storage_options=options)
        with s3fs.S3FileSystem(**settings.s3fs_args).open(folder + "/b.parquet", "wb") as file:
            polars.DataFrame({"n": [4]}).write_parquet(file)
        db = duckdb.connect(config={"autoinstall_known_extensions": False})
        db.execute(f"LOAD '{httpfs}'")
        db.execute(wmill.duckdb_connection_settings(resource).connection_settings_str)
        db.execute(f"COPY (SELECT sum(n)::BIGINT * 10 AS n FROM '{folder}/*.parquet') TO '{folder}/c.parquet'")
        sums.append(polars.scan_parquet(folder + "/*.parquet", storage_options=options).collect()["n"].sum())
    return sums`})
	paths := must(extensions.FromEnvironment(nil).Ensure(t.Context(), extensions.HTTPFS))
	for _, path := range paths {
		heavy := w.run("--from", "heavy", "--arg", "heavy:httpfs="+asJSON(path)).only("heavy")
		if heavy.expectResult(t, "[77, 77]"); len(heavy.Produced) != 3 {
			t.Errorf("the run produced %v, and not the three objects of the default storage", heavy.Produced)
		}
	}
}
