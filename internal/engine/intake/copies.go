package intake

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// copyFiles puts a copy in the place of each file that is wanted.
func (r *reading) copyFiles(wanted func(i int) bool, write func(i int, to *bufio.Writer) error) error {
	paths := make([]string, len(r.files))
	err := r.each(func(i int) (err error) {
		if !wanted(i) {
			return nil
		}
		if paths[i], err = r.placeFor(r.files[i]); err != nil {
			return err
		}
		out, err := os.Create(paths[i])
		if err != nil {
			return err
		}
		buffered := bufio.NewWriterSize(out, headSize/4)
		return errors.Join(write(i, buffered), buffered.Flush(), out.Close())
	})
	if err != nil {
		return fmt.Errorf("make an adjusted copy of a file: %w", err)
	}
	r.copies = paths
	for i, path := range paths {
		if path != "" {
			r.Copies[path] = r.files[i]
		}
	}
	return r.checkBadRows()
}

// placeFor keeps a path's key=value folders, which DuckDB turns into columns.
func (r *reading) placeFor(file File) (string, error) {
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(r.Dir, "")
	if err != nil {
		return "", err
	}
	for folder := range strings.SplitSeq(filepath.Dir(file.Path), "/") {
		if strings.Contains(folder, "=") {
			dir = filepath.Join(dir, folder)
		}
	}
	return filepath.Join(dir, "copy"), os.MkdirAll(dir, 0o700)
}
