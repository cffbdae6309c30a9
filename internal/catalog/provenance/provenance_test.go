package provenance

import (
	"reflect"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
)

func shapeOf(lines string) Shape {
	a, _ := assets.ParseAnnotations("-- pipeline\n-- materialize ducklake://main/t " + lines)
	return ShapeOf(*a.Materialize, a.Partitioned)
}

func TestTwoSpellingsOfAShapeAreEqual(t *testing.T) {
	a := shapeOf("key=a,B\n-- partitioned daily")
	if b := shapeOf(`key=b,A` + "\n" + `-- partitioned daily tz="UTC" format="%Y-%m-%d" lookback=2`); !a.equal(b) {
		t.Errorf("%+v differs from %+v", a, b)
	}
	for _, lines := range []string{"key=a\n-- partitioned daily", "key=a,b\n-- partitioned monthly", "key=a,b\n-- partitioned daily tz=\"Asia/Tokyo\"", "key=a,b"} {
		if a.equal(shapeOf(lines)) {
			t.Errorf("%q makes no difference", lines)
		}
	}
}

func TestEachChangeIsFoundAndNoOther(t *testing.T) {
	own, input, file := assets.NewTable(assets.Lake, "main", "main", "t"), assets.NewTable(assets.Lake, "main", "main", "in"), assets.NewObject("default", "a.csv")
	for name, c := range map[string]struct {
		change func(*Stored, *Present)
		want   Differences
	}{
		"nothing":       {func(*Stored, *Present) {}, Differences{}},
		"the query":     {func(_ *Stored, p *Present) { p.Definition = "edited" }, Differences{Definition: true}},
		"the arguments": {func(s *Stored, _ *Present) { s.Arguments = "other" }, Differences{Arguments: true}},
		"the shape":     {func(_ *Stored, p *Present) { p.Shape = shapeOf("append") }, Differences{Shape: true}},
		"a table":       {func(_ *Stored, p *Present) { p.LastChange[input] = 6 }, Differences{Inputs: []assets.Asset{input}}},
		"a file":        {func(_ *Stored, p *Present) { p.Objects[file] = "b" }, Differences{Inputs: []assets.Asset{file}}},
		"its own table": {func(_ *Stored, p *Present) { p.LastChange[own] = 8 }, Differences{Overwritten: true}},
		"a neighbour":   {func(s *Stored, p *Present) { s.Partition, p.LastChange[own] = "x", 8 }, Differences{}},
	} {
		made := Stored{Snapshot: 7, Record: Record{Definition: "q", Tables: map[assets.Asset]int64{input: 5}, Objects: map[assets.Asset]string{file: "a"}}}
		now := Present{Definition: "q", Arguments: []string{""}, LastChange: map[assets.Asset]int64{input: 5, own: 7}, Objects: map[assets.Asset]string{file: "a"}}
		c.change(&made, &now)
		if got := Compare(own, made, now); !reflect.DeepEqual(got, c.want) {
			t.Errorf("a change of %s gives %+v", name, got)
		}
	}
}
