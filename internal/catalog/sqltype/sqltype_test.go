package sqltype_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

func outline(t sqltype.Type) string {
	var fields []string
	for _, field := range t.Fields {
		fields = append(fields, field.Name+":"+outline(field.Type))
	}
	if fields == nil {
		return t.Name
	}
	return t.Name + "<" + strings.Join(fields, "|") + ">"
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"DECIMAL(9,2)":                       "DECIMAL",
		"TIMESTAMP WITH TIME ZONE[3][]":      "LIST<:LIST<:TIMESTAMP WITH TIME ZONE>>",
		"ENUM('a[]', 'b, (')":                "ENUM",
		"MAP(TIME WITH TIME ZONE, BIGINT[])": "MAP<:TIME WITH TIME ZONE|:LIST<:BIGINT>>",
		`STRUCT(hugeint DECIMAL(9,2), "a ""b"", (" ENUM('it''s)'))[]`: `LIST<:STRUCT<hugeint:DECIMAL|a "b", (:ENUM>>`,
		`UNION(n INTEGER, s STRUCT("" VARCHAR))`:                      "UNION<n:INTEGER|s:STRUCT<:VARCHAR>>",
	} {
		if got := sqltype.Parse(text); outline(got) != want || got.Text != text {
			t.Errorf("Parse(%s) = %s, want %s", text, outline(got), want)
		}
	}
}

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
