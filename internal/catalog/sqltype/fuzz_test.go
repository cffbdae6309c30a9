package sqltype_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

func FuzzFieldNames(f *testing.F) {
	f.Add(`a", b) [`)
	f.Add("it's ]")
	f.Fuzz(func(t *testing.T, name string) {
		list := sqltype.Parse(`STRUCT("` + strings.ReplaceAll(name, `"`, `""`) + `" ENUM('` + strings.ReplaceAll(name, "'", "''") + `'), n INTEGER[2])[]`)
		if fields := list.Fields[0].Type.Fields; len(fields) != 2 || fields[0].Name != name || fields[0].Type.Name != "ENUM" || fields[1].Type.Name != sqltype.List {
			t.Fatalf("%+v", fields)
		}
	})
}
