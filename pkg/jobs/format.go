package jobs

import (
	"encoding/json"
	"fmt"
)

// The versions of stored jobs, and of the log's records.
const (
	Format       = 1
	RecordFormat = 2
)

// FormatError refuses what a later version of Millrace has stored.
type FormatError struct{ Found, Known int }

func (e *FormatError) Error() string {
	return fmt.Sprintf("it has format %d, and this version reads format %d\n  fix: upgrade Millrace", e.Found, e.Known)
}

// Decode reads a stored JSON object. It looks at the key "format" first, since a later one may change all the others.
func Decode(data []byte, known int, into any) error {
	var stored struct{ Format int }
	switch err := json.Unmarshal(data, &stored); {
	case err != nil:
		return err
	case stored.Format > known:
		return &FormatError{Found: stored.Format, Known: known}
	case stored.Format < 1:
		return fmt.Errorf("it is damaged: %d is no format", stored.Format)
	}
	return json.Unmarshal(data, into)
}
