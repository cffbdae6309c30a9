package assets_test

import (
	"fmt"
	"log"
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

func ExampleParse() {
	for _, uri := range []string{"ducklake://main/main.Orders", "s3://default/in/a.csv", "s3://a.csv"} {
		asset, err := assets.Parse(uri)
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(asset)
	}
	// Output:
	// ducklake://main/orders
	// s3:///in/a.csv
	// s3://a.csv names a storage but no key; the default storage takes three slashes: s3:///a.csv
}

func ExampleParseAnnotations() {
	annotations, problems := assets.ParseAnnotations(`-- pipeline
-- on s3:///in/parcels.csv
-- retry often
-- tag heavy
FROM 's3:///in/parcels.csv'`)
	fmt.Println(annotations.On[0].Asset, annotations.Tag)
	for _, problem := range problems {
		fmt.Println(problem.Severity, "in line", problem.Line)
	}
	// Output:
	// s3:///in/parcels.csv heavy
	// error in line 3
}

func ExampleGraph() {
	files, file := assets.NewObject("", "in/*.csv"), assets.NewObject("", "in/monday.csv")
	table, err := assets.Parse("ducklake://main/parcels")
	if err != nil {
		log.Fatal(err)
	}
	graph := assets.NewGraph([]assets.Node{
		{Path: "report", Triggers: []assets.Asset{table}},
		{Path: "load", Triggers: []assets.Asset{files}, Writes: []assets.Asset{table}},
		{Path: "fetch", Writes: []assets.Asset{file}},
	})
	fmt.Println(graph.Order(), graph.Subscribers(file))
	// Output: [fetch load report] [load]
}

func ExamplePartitioned_PeriodAt() {
	daily := assets.Partitioned{Kind: "daily", Timezone: "Europe/Berlin"}
	day := daily.PeriodAt(time.Date(2026, time.March, 28, 23, 30, 0, 0, time.UTC))
	fmt.Println(day.Key, "lasts", day.To.Sub(day.From))
	// Output: 2026-03-29 lasts 23h0m0s
}
