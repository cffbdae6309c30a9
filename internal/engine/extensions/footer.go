package extensions

import (
	"bytes"
	"errors"
	"fmt"
	"os"
)

// An extension ends in eight fields of 32 bytes and a signature of 256.
const (
	footerSize      = 512
	fieldSize       = 32
	abiOffset       = 96
	versionOffset   = 160
	platformOffset  = 192
	magicOffset     = 224
	signatureOffset = 256
)

var errNotExtension = errors.New("is not a whole DuckDB extension")

// checkFooter refuses a file that DuckDB would refuse, with a plainer reason
// and without an engine.
func checkFooter(path string) error {
	footer, err := readFooter(path)
	if err != nil {
		return err
	}
	field := func(offset int) string {
		return string(bytes.TrimRight(footer[offset:offset+fieldSize], "\x00"))
	}
	switch {
	case field(magicOffset) != "4":
		return errNotExtension
	// An extension with the stable C interface names that interface's version instead.
	case field(abiOffset) != "C_STRUCT" && field(versionOffset) != DuckDBVersion:
		return fmt.Errorf("was built for DuckDB %s, but Millrace has DuckDB %s", field(versionOffset), DuckDBVersion)
	case field(platformOffset) != platform():
		return fmt.Errorf("was built for %s, but this machine is %s", field(platformOffset), platform())
	case len(bytes.Trim(footer[signatureOffset:], "\x00")) == 0:
		return errors.New("is not signed, and Millrace loads only signed extensions")
	}
	return nil
}

func readFooter(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() < footerSize {
		return nil, errNotExtension
	}
	footer := make([]byte, footerSize)
	_, err = file.ReadAt(footer, info.Size()-footerSize)
	return footer, err
}
