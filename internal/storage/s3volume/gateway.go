package s3volume

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// gateway is the folder of a Versity S3 Gateway. Under buckets/, an object is a file, with its headers in extended attributes.
type gateway struct {
	dir string
	// unsynced are the folders whose new entries may not be on the disk yet.
	unsynced map[string]bool
}

func (g *gateway) path(name string) string { return filepath.Join(g.dir, "buckets", name) }

// watermarkFile holds the time of the newest object that has been imported. The chart keeps MinIO off a volume that has it.
func (g *gateway) watermarkFile() string { return filepath.Join(g.dir, "imported") }

func (g *gateway) readWatermark() (int64, error) {
	text, err := os.ReadFile(g.watermarkFile())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	watermark, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s holds no time: %w", g.watermarkFile(), err)
	}
	return watermark, nil
}

// writeWatermark first syncs every object that the watermark covers.
func (g *gateway) writeWatermark(watermark int64) error {
	if err := g.sync(); err != nil {
		return err
	}
	if err := g.replace(g.watermarkFile(), func(f *os.File) error { _, err := fmt.Fprintln(f, watermark); return err }); err != nil {
		return err
	}
	return g.sync()
}

// has reports whether the gateway has this version, or a later one.
func (g *gateway) has(o object) bool {
	info, err := os.Stat(g.path(o.name))
	return err == nil && !info.IsDir() && info.ModTime().UnixNano() >= o.modified
}

func (g *gateway) put(o object, v *version) error {
	target := g.path(o.name)
	if strings.HasSuffix(o.name, "/") {
		g.markUnsynced(target)
		return cmp.Or(os.MkdirAll(target, 0o755), setAttributes(target, v.Headers))
	}
	return g.replace(target, func(f *os.File) error {
		modified := time.Unix(0, v.Modified)
		return cmp.Or(setAttributes(f.Name(), v.Headers), v.copyTo(f, o.dir), os.Chtimes(f.Name(), modified, modified))
	})
}

// replace gives a file its name only once it is whole and on the disk.
func (g *gateway) replace(target string, fill func(*os.File) error) error {
	partial := filepath.Join(g.dir, "partial")
	// One that was left behind may have another object's attributes.
	if err := cmp.Or(os.RemoveAll(partial), os.MkdirAll(filepath.Dir(target), 0o755)); err != nil {
		return err
	}
	f, err := os.Create(partial)
	if err != nil {
		return err
	}
	if err := cmp.Or(fill(f), f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	g.markUnsynced(filepath.Dir(target))
	return os.Rename(partial, target)
}

func (g *gateway) markUnsynced(folder string) {
	for ; strings.HasPrefix(folder, g.dir); folder = filepath.Dir(folder) {
		g.unsynced[folder], g.unsynced[filepath.Dir(folder)] = true, true
	}
}

func (g *gateway) sync() error {
	for folder := range g.unsynced {
		f, err := os.Open(folder)
		if err != nil {
			return err
		}
		if err := cmp.Or(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	clear(g.unsynced)
	return nil
}

func setAttributes(file string, headers map[string]string) error {
	attributes, metadata, tags := map[string][]byte{}, map[string]string{}, map[string]string{}
	for header, value := range headers {
		switch header = strings.ToLower(header); header {
		case "etag":
			attributes[header] = []byte(`"` + value + `"`)
		case "content-type", "content-encoding", "content-language", "content-disposition", "cache-control", "expires":
			attributes[header] = []byte(value)
		case "x-amz-tagging":
			parsed, _ := url.ParseQuery(value) // MinIO has checked it.
			for name := range parsed {
				tags[name] = parsed.Get(name)
			}
		default:
			if name, isUsers := strings.CutPrefix(header, "x-amz-meta-"); isUsers {
				metadata[name] = value
			}
		}
	}
	for name, fields := range map[string]map[string]string{"metadata": metadata, "X-Amz-Tagging": tags} {
		if len(fields) > 0 {
			attributes[name], _ = json.Marshal(fields) // Text always encodes.
		}
	}
	for name, value := range attributes {
		if err := unix.Setxattr(file, "user."+name, value, 0); err != nil {
			return fmt.Errorf("the volume takes no extended attribute %s: %w", name, err)
		}
	}
	return nil
}
