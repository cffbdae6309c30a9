package jobs

import (
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Format is the version of a stored job.
const Format = 1

// Decode reads a stored JSON object. It looks at the key "format" first, since a later one may change all the others.
func Decode(data []byte, known int, into any) error {
	var stored struct{ Format int }
	switch err := json.Unmarshal(data, &stored); {
	case err != nil:
		return err
	case stored.Format > known:
		return diagnostic.NewerFormatError(stored.Format, known)
	case stored.Format < 1:
		return fmt.Errorf("it is damaged: %d is no format", stored.Format)
	}
	return json.Unmarshal(data, into)
}
