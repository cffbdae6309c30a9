package intake

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// rowVisitor takes a row as its file has it, and either the line that DuckDB is to read for it or what is wrong with it.
type rowVisitor func(line int, text, converted []byte, p problem) error

// convertFiles sets the plan's Walk, and puts a copy without the bad rows in the place of each file that is wanted.
func (r *reading) convertFiles(ctx context.Context, header []byte, wanted func(i int) bool, convert func(ctx context.Context, i int, visit rowVisitor) error) error {
	r.Walk = func(ctx context.Context, visit func(file string, line int, text []byte) error) (err error) {
		for i := 0; i < len(r.files) && err == nil; i++ {
			err = convert(ctx, i, func(line int, text, _ []byte, p problem) error {
				if p.reason != "" {
					return nil
				}
				return visit(r.files[i].Name, line, text)
			})
		}
		return err
	}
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
		_, _ = buffered.Write(header) // The writer keeps any error for its Flush.
		err = convert(ctx, i, func(line int, text, converted []byte, p problem) (err error) {
			if p.reason != "" {
				r.reject(i, line, text, p)
			} else {
				_, err = buffered.Write(converted)
			}
			return err
		})
		return errors.Join(err, buffered.Flush(), out.Close())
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
