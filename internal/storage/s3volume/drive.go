package s3volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// folderSuffix stands for the slash at the end of a key.
const folderSuffix = "__XLDIR__"

// bucketName leaves out MinIO's own folder, lost+found, and the gateway's folder.
var bucketName = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]+$`)

// object is one that MinIO holds.
type object struct {
	// name is the bucket and the key, and dir is MinIO's folder for it.
	name, dir      string
	size, modified int64
}

func (o object) importError(cause error) error {
	return diagnostic.StorageSetup.Errorf("cannot import %s from MinIO: %w", o.name, cause).WithFixf("restore %s from a backup, or move it off the volume to go on without it; "+
		"or stay on MinIO, as docs/deploying.md shows", o.dir)
}

// scanDrive lists a drive's buckets, and the objects that were written after a time. A drive that is not there has none.
func scanDrive(drive string, after int64) (buckets []string, objects []object, err error) {
	entries, err := os.ReadDir(drive)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() || !bucketName.MatchString(entry.Name()) {
			continue
		}
		buckets = append(buckets, entry.Name())
		err := fs.WalkDir(os.DirFS(drive), entry.Name(), func(file string, found fs.DirEntry, err error) error {
			if err != nil || found.IsDir() || found.Name() != metaFile {
				return err
			}
			o := object{name: path.Dir(file), dir: filepath.Join(drive, path.Dir(file))}
			if folder, isFolder := strings.CutSuffix(o.name, folderSuffix); isFolder {
				o.name = folder + "/"
			}
			latest, err := readLatest(o.dir)
			if err != nil {
				return o.importError(err)
			}
			if latest != nil && latest.Modified > after {
				o.size, o.modified = latest.Size, latest.Modified
				objects = append(objects, o)
			}
			return nil
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return buckets, objects, checkNames(objects)
}

// checkNames refuses a/b beside a/b/c, as one name cannot be both a file and a folder.
func checkNames(objects []object) error {
	byName := map[string]object{}
	for _, o := range objects {
		byName[o.name] = o
	}
	for _, o := range objects {
		for folder := path.Dir(o.name); folder != "."; folder = path.Dir(folder) {
			if _, isFile := byName[folder]; isFile {
				return o.importError(fmt.Errorf("%s is an object too, and the gateway needs that name for a folder", folder))
			}
		}
	}
	return nil
}
