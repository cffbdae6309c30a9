package workspace

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const byteOrderMark = "\uFEFF"

// ErrChanged refuses to replace a file that someone else has changed.
var ErrChanged = errors.New("the file has changed since it was opened, so nothing was saved")

// CheckEditable lets only scripts be read and written from the web UI. Other files may hold secrets.
func CheckEditable(file string) error {
	parts := strings.Split(file, "/")
	if _, isScript := CutScriptSuffix(file); !isScript || !fs.ValidPath(file) || len(parts) < 3 || !slices.Contains(itemFolders, parts[0]) ||
		slices.ContainsFunc(parts, Ignored) || strings.ContainsFunc(file, unicode.IsControl) || strings.Contains(file, `\`) || strings.Contains(file, ".resource.file.") || strings.Contains(file, ".fileset/") {
		return diagnostic.InvalidArgument.Errorf("%q is not the file of a script", file).WithFix("write it like f/shop/orders.sql")
	}
	return nil
}

// Version tells one content from another. That of no file is empty.
func Version(content []byte) string {
	if content == nil {
		return ""
	}
	return fmt.Sprintf("%.16x", sha256.Sum256(content))
}

// ReadFile gives nil for a file that is not there.
func ReadFile(root, file string) ([]byte, error) {
	content, err := os.ReadFile(filepath.Join(root, filepath.FromSlash(file)))
	return content, ignoreNotExist(err)
}

// EditableText gives a file's text with plain line ends.
func EditableText(content []byte) (string, error) {
	if !utf8.Valid(content) {
		return "", diagnostic.InvalidArgument.New("it is not UTF-8").WithFix("save it as UTF-8 in another editor")
	}
	return plain(content), nil
}

func plain(content []byte) string {
	return strings.ReplaceAll(strings.TrimPrefix(string(content), byteOrderMark), "\r\n", "\n")
}

// RestoreLineEnds gives an edited text the line ends and the byte-order mark that its file had.
func RestoreLineEnds(old []byte, text string) []byte {
	if bytes.Contains(old, []byte("\r\n")) {
		text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", "\r\n")
	}
	if bytes.HasPrefix(old, []byte(byteOrderMark)) {
		text = byteOrderMark + text
	}
	return append([]byte{}, text...)
}

// Replace writes a file whole or not at all, if it still has the given version. It keeps the file's mode, and a link to it.
func Replace(root, file, version string, content []byte) error {
	target, mode := filepath.Join(root, filepath.FromSlash(file)), fs.FileMode(0o644)
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	if info, err := os.Stat(target); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(target), ".saving-")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = temporary.Write(content)
	if err = errors.Join(err, temporary.Chmod(mode), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	if now, err := ReadFile(root, file); err != nil {
		return err
	} else if Version(now) != version {
		return ErrChanged
	}
	return os.Rename(temporary.Name(), target)
}
