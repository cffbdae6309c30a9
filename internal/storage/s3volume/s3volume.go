// Package s3volume prepares the volume of the S3 server that the chart and Compose bundle, before that starts.
//
// The first release bundled MinIO, whose image may no longer be there to pull. So its files are read here, with no server.
package s3volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/google/uuid"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Volume says where things are. No server may be running on it.
type Volume struct {
	// Gateway is the folder whose buckets/ the gateway serves, and Bucket is one that must be there.
	Gateway, Bucket string
	// MinIO is the drive that MinIO served, if it ever did.
	MinIO string
	Log   io.Writer
}

// freeBytes is a variable for the tests.
var freeBytes = func(dir string) (int64, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // The types differ between systems.
}

// Prepare makes the bucket, and imports what MinIO has written since the last import. It is safe to stop and to repeat.
func (v Volume) Prepare(ctx context.Context) error {
	g := &gateway{dir: filepath.Clean(v.Gateway), unsynced: map[string]bool{}}
	watermark, err := g.readWatermark()
	if err != nil {
		return err
	}
	buckets, objects, err := scanDrive(v.MinIO, watermark)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(g.path(""), 0o755); err != nil {
		return err
	}
	if err := syncEveryWrite(g.path("")); err != nil {
		fmt.Fprintf(v.Log, "This file system cannot be made to sync each write (%v), so a power failure may lose the newest objects. Mount it with the option sync.\n", err)
	}
	// A later start must not bring back a bucket that was deleted.
	if watermark > 0 {
		buckets = nil
	}
	for _, bucket := range append(buckets, v.Bucket) {
		if err := os.MkdirAll(g.path(bucket), 0o755); err != nil {
			return err
		}
		g.markUnsynced(g.path(bucket))
	}
	if len(objects) > 0 {
		return v.importObjects(ctx, g, objects, watermark)
	}
	// Writing needs room, and a full volume must still be served.
	if _, err := os.Stat(g.watermarkFile()); err == nil {
		return nil
	}
	return g.writeWatermark(watermark)
}

func (v Volume) importObjects(ctx context.Context, g *gateway, objects []object, watermark int64) error {
	size, newest := int64(0), watermark
	for _, o := range objects {
		if newest = max(newest, o.modified); !g.has(o) {
			size += o.size
		}
	}
	free, err := freeBytes(g.dir)
	if err != nil {
		return err
	}
	// MinIO's files are worth keeping for a rollback, but not the room that new objects need.
	mustMove := size > free/2
	if mustMove {
		fmt.Fprintf(v.Log, "Moving %d objects out of %s, as the volume has no room for both copies.\n", len(objects), v.MinIO)
		if err := g.writeWatermark(watermark); err != nil {
			return err
		}
	} else {
		fmt.Fprintf(v.Log, "Copying %d objects from %s, which stays as it is.\n", len(objects), v.MinIO)
	}
	for _, o := range objects {
		if err := ctx.Err(); err != nil {
			return err
		}
		if g.has(o) {
			continue
		}
		if err := importObject(g, o, mustMove); err != nil {
			return err
		}
	}
	fmt.Fprintln(v.Log, "All are imported.")
	return g.writeWatermark(newest)
}

func importObject(g *gateway, o object, mustMove bool) error {
	latest, err := readLatest(o.dir)
	if err != nil {
		return o.importError(err)
	}
	if err := g.put(o, latest); isVolumeError(err) {
		return diagnostic.StorageSetup.Errorf("cannot import %s from MinIO: %w", o.name, err).WithFix("give the volume room for its largest object, and a file system with extended attributes")
	} else if err != nil {
		return o.importError(err)
	}
	// Older versions are not imported, so they stay.
	if !mustMove || latest.hasOlder {
		return nil
	}
	if err := g.sync(); err != nil {
		return err
	}
	// Without its xl.meta the object is gone for MinIO, so a crash between these two leaves none that is damaged.
	if err := os.Remove(filepath.Join(o.dir, metaFile)); err != nil {
		return err
	}
	return os.RemoveAll(filepath.Join(o.dir, uuid.UUID(latest.DataDir).String()))
}

func isVolumeError(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.ENOTSUP)
}
