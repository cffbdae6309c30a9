package postgres

import (
	"strings"
	"testing"
)

func FuzzArray(f *testing.F) {
	f.Add(`a"b\`, "NULL")
	f.Add("{1,NULL}", `{"a\`)
	f.Fuzz(func(t *testing.T, first, second string) {
		quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
		got, flat := splitArray(`[0:2]={"` + quote(first) + `",NULL,"` + quote(second) + `"}`)
		if !flat || len(got) != 3 || *got[0] != first || got[1] != nil || *got[2] != second {
			t.Fatalf("%d elements", len(got))
		}
		if elements, flat := splitArray(first); !flat && elements != nil {
			t.Fatal("part of an array is taken for the whole")
		}
	})
}
