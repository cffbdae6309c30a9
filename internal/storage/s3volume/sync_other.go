//go:build !linux

package s3volume

import "errors"

func syncEveryWrite(string) error { return errors.ErrUnsupported }
