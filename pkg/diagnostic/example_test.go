package diagnostic_test

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// An error is matched by its code, whatever wraps it.
func Example() {
	err := fmt.Errorf("load: %w", diagnostic.InvalidData.New("the batch has no id").WithFix("select it"))
	found, _ := diagnostic.As(err, diagnostic.InvalidData)
	fmt.Println(errors.Is(err, diagnostic.InvalidData), found.Message, "/", found.Fix)
	// Output: true the batch has no id / select it
}
