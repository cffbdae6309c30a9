package assets_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func TestWholeGrammar(t *testing.T) {
	source := "\uFEFF" + strings.Join([]string{
		"#!/usr/bin/env bash",
		"--pipeline ",
		"",
		"\t// on\tducklake://main/Trips debounce=5m",
		"# on s3:///in/week 12.csv",
		"-- on kafka",
		"-- on ducklake://main/trips",
		"-- mute s3:///rates.csv",
		"-- trigger all",
		"-- debounce +30",
		"-- freshness 2d",
		"-- timeout 1h",
		"-- tag big",
		"-- retry 4 2s backoff=1.5 max=1m",
		`-- partitioned daily tz=Europe/Paris format="%Y %j" start=2027-01-01 lookback=2`,
		"-- materialize ducklake://main/stg.fares key=id,day order_by=seen on_schema_change=add",
		"-- data_test unique id, day severity=warn",
		"-- data_test not_null id",
		"-- data_test accepted_values kind = cash, 'gift, card', 'it''s', 'o'clock', d'or, ''",
		"-- data_test relationships id -> ducklake://main/trips.id",
		"-- data_test min_rows 3",
		"-- data_test f/checks/fares",
		"-- column total <- ducklake://main/trips.fare, s3:///rates.csv.rate",
		"-- measure paid = sum(total) filter (where true) WHERE kind <> 'where'",
		"-- dimension month = date_trunc('month', day)",
		"-- use f/lib/money",
		"-- volume:ro models-$workspace ./models",
		"SELECT 1",
		"-- tag late",
	}, "\r\n")
	trips, rates := mustParse(t, "ducklake://main/trips"), mustParse(t, "s3:///rates.csv")
	want := assets.Annotations{
		Pipeline: true,
		On: []assets.Input{
			{Asset: trips, Debounce: assets.Duration{Value: 5 * time.Minute, Text: "5m", Line: 4}, Line: 4},
			{Asset: assets.NewObject("", "in/week 12.csv"), Line: 5},
		},
		Events:     []assets.Event{{Kind: "kafka", Line: 6}},
		Mute:       []assets.Input{{Asset: rates, Line: 8}},
		TriggerAll: true, TriggerLine: 9,
		Debounce:    assets.Duration{Value: 30 * time.Second, Text: "+30", Line: 10},
		Freshness:   assets.Duration{Value: 48 * time.Hour, Text: "2d", Line: 11},
		Timeout:     assets.Duration{Value: time.Hour, Text: "1h", Line: 12},
		Tag:         "big",
		Retry:       &assets.Retry{Count: 4, Delay: 2 * time.Second, Backoff: 1.5, Max: time.Minute, DelayText: "2s", BackoffText: "1.5", MaxText: "1m"},
		Partitioned: &assets.Partitioned{Kind: "daily", Timezone: "Europe/Paris", Format: "%Y %j", Start: "2027-01-01", Lookback: 2, Line: 15},
		Materialize: &assets.Materialize{
			Target: mustParse(t, "ducklake://main/stg.fares"), Strategy: assets.Merge, Keys: []string{"id", "day"}, OrderBy: "seen", OnSchemaChange: "add", Line: 16,
		},
		DataTests: []assets.DataTest{
			{Type: "unique", Columns: []string{"id", "day"}, Warn: true, Line: 17},
			{Type: "not_null", Columns: []string{"id"}, Line: 18},
			{Type: "accepted_values", Columns: []string{"kind"}, Values: []string{"cash", "gift, card", "it's", "o'clock", "d'or", ""}, Line: 19},
			{Type: "relationships", Columns: []string{"id"}, To: assets.Column{Asset: trips, Name: "id"}, Line: 20},
			{Type: "min_rows", MinRows: 3, Line: 21},
			{Type: "custom", Script: "f/checks/fares", Line: 22},
		},
		Columns:    []assets.Lineage{{Name: "total", From: []assets.Column{{Asset: trips, Name: "fare"}, {Asset: rates, Name: "rate"}}, Line: 23}},
		Measures:   []assets.Metric{{Name: "paid", Expression: "sum(total) filter (where true)", Where: "kind <> 'where'", Line: 24}},
		Dimensions: []assets.Metric{{Name: "month", Expression: "date_trunc('month', day)", Line: 25}},
		Uses:       []assets.Use{{Script: "f/lib/money", Line: 26}},
		Volumes:    []assets.Mount{{Name: "models-$workspace", Path: "./models", ReadOnly: true, Line: 27}},
	}
	got, problems := assets.ParseAnnotations(source)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if len(problems) != 1 || problems[0].Line != 29 || problems[0].IsError() {
		t.Errorf("want only a warning for the line below the code, got %v", problems)
	}
	encoded, _ := json.Marshal(got)
	var decoded assets.Annotations
	if err := json.Unmarshal(encoded, &decoded); err != nil || !cmp.Equal(want, decoded) {
		t.Errorf("through JSON: %v\n%s", err, cmp.Diff(want, decoded))
	}
}

func TestRetryDefaults(t *testing.T) {
	for line, want := range map[string]assets.Retry{
		"retry 2":    {Count: 2, Delay: time.Second, Backoff: 2, Max: 10 * time.Minute},
		"retry 2 1h": {Count: 2, Delay: time.Hour, Backoff: 2, Max: time.Hour, DelayText: "1h"},
	} {
		if got, _ := assets.ParseAnnotations("# " + line); *got.Retry != want {
			t.Errorf("%s: got %+v", line, *got.Retry)
		}
	}
}

func TestStrategies(t *testing.T) {
	for line, want := range map[string]assets.Strategy{
		"ducklake://main/t":                                           assets.Replace,
		"ducklake://main/t append":                                    assets.Append,
		"ducklake://main/t append key=id":                             assets.Append,
		"scd2 ducklake://main/t key=id":                               assets.History,
		`ducklake://main/t key=id history track="a, b" deletes=close`: assets.History,
	} {
		if got, _ := assets.ParseAnnotations("-- materialize " + line); got.Materialize.Strategy != want {
			t.Errorf("%s: got %s, want %s", line, got.Materialize.Strategy, want)
		}
	}
}

func TestFaultyLineIsReportedAndLeftOut(t *testing.T) {
	for line, want := range map[string]string{
		"on":                                     "trigger is missing",
		"on schedul":                             `did you mean "schedule"`,
		"on schedule every day at six":           "unexpected",
		"on main/trips":                          "must start with",
		"on ducklake://main/a ducklake://main/b": "unexpected",
		"on ducklake://main/a, ducklake://main/b":              "one asset",
		"on ducklake://main/a -- the source":                   "cannot end in a comment",
		"on s3:///a.csv debounce=1h30m":                        "not a duration",
		"on s3://a.csv":                                        "s3:///a.csv",
		"pipeline etl":                                         "unexpected",
		"trigger both":                                         "unknown mode",
		"freshness 0":                                          "out of range",
		"freshness 1 hour":                                     "not a duration",
		"debounce 99999d":                                      "out of range",
		"tag two words":                                        "one word",
		"tag " + strings.Repeat("x", 51):                       "at most 50",
		"retry 0":                                              "at least 1",
		"retry three":                                          "whole number",
		"retry 3 5ms":                                          "not a duration",
		"retry 3 backoff=NaN":                                  "from 1 to 1000",
		"retry 3 1m max=5s":                                    "shorter than the delay",
		"partitioned dayly":                                    `did you mean "daily"`,
		"partitioned by day":                                   "unknown kind",
		"partitioned daily start=soon":                         "must be a date",
		"partitioned dynamic key=a[0]":                         "dotted path",
		"materialize":                                          "URI is missing",
		"materialize ducklake://main":                          "no table",
		"materialize s3:///out.csv":                            "not a lake table",
		"materialize dbt://wh/mart/t":                          "must say manual",
		"materialize ducklake://main/t apend":                  `did you mean "append"`,
		"materialize ducklake://main/t key = a":                "no spaces around",
		"materialize ducklake://main/t key=":                   "needs a value",
		"materialize ducklake://main/t key=a, b":               "no space",
		"materialize ducklake://main/t history":                "needs key=",
		"materialize ducklake://main/t on_schema_change=maybe": "choices are",
		"data_test uniqe id":                                   `did you mean "unique"`,
		"data_test not_null":                                   "one column",
		"data_test relationships a -> ducklake://main/t":       "followed by .<column>",
		"measure total sum(x)":                                 "then =",
		"measure total = sum(x) where":                         "condition after it",
		"column a <- trips.b":                                  "must start with",
		"volume: x ./x":                                        "2 to 255",
		"materialise ducklake://main/t":                        `did you mean "materialize"`,
		"On ducklake://main/t":                                 `did you mean "on"`,
		"on: schedule":                                         `did you mean "on"`,
		"retries 3":                                            `did you mean "retry"`,
		"retry=3":                                              `did you mean "retry"`,
		"partition daily":                                      `did you mean "partitioned"`,
		"data-test unique id":                                  `did you mean "data_test"`,
		"pipline":                                              `did you mean "pipeline"`,
	} {
		got, problems := assets.ParseAnnotations("\n-- " + line + "\nSELECT 1")
		if len(problems) != 1 || !problems[0].IsError() || problems[0].Line != 2 || problems[0].Fix == "" || !strings.Contains(problems[0].Message, want) {
			t.Errorf("%s: got %v, want one error with %q", line, problems, want)
		}
		if diff := cmp.Diff(assets.Annotations{}, got); diff != "" {
			t.Errorf("%s left something behind:\n%s", line, diff)
		}
	}
}

func TestDoubtfulLines(t *testing.T) {
	const table = "-- materialize ducklake://main/t"
	for source, want := range map[string]diagnostic.Severity{
		"-- Pipeline":                                  diagnostic.Warning,
		"-- tags finance":                              diagnostic.Warning,
		"-- Timeout: 30s":                              diagnostic.Warning,
		"-- use with care":                             diagnostic.Warning,
		"-- in s3:///a.csv":                            diagnostic.Warning,
		"-- tag a\n-- tag b":                           diagnostic.Warning,
		"-- measure n = count(*)":                      diagnostic.Warning,
		"'''Docs.'''\n# pipeline":                      diagnostic.Warning,
		table + " append key=id":                       diagnostic.Warning,
		table + "\n" + table + "2":                     diagnostic.Error,
		table + "\n-- macros":                          diagnostic.Error,
		"-- data_test unique id":                       diagnostic.Error,
		table + " x\n-- data_test unique id":           diagnostic.Error,
		table + " key=a history\n-- partitioned daily": diagnostic.Error,
	} {
		if _, problems := assets.ParseAnnotations(source); len(problems) != 1 || problems[0].Severity != want {
			t.Errorf("%q: got %v, want one %s", source, problems, want)
		}
	}
}

func TestProseIsSilent(t *testing.T) {
	for _, line := range []string{
		"Loads the fares of the day.", "on the first run this takes 5 minutes", "use the second key for tests", "retry logic lives in the client",
		"materialize the rollup once a day", "column names follow the source", "pipeline for the finance team", "tag each row with its source",
		"reads ducklake://main/trips", "Trigger: nightly", "Volume: high", "Tag the rows", "-*- coding: utf-8 -*-", "requirements:", "pandas==2.2",
		"$file (s3object)", "------", "", "Pipeline", "to s3:///out.csv", "test data", "one row per trip", "no retries",
		"on 429 we wait a minute", "column 2 is the price", "stage two", "entry 1", "Volume by day",
	} {
		got, problems := assets.ParseAnnotations("# pipeline\n# " + line)
		if !cmp.Equal(assets.Annotations{Pipeline: true}, got) || len(problems) > 0 {
			t.Errorf("%q: got %+v and %v", line, got, problems)
		}
	}
}

func TestEveryProblemHasALineAndAFix(t *testing.T) {
	word := rapid.SampledFrom(strings.Fields(`on materialize retry data_test column measure partitioned volume: manual unique accepted_values
		relationships ducklake://main/t s3:/// s3:///a.csv key= key=a = <- -> " ' , . 3 1s where a daily severity=warn`))
	rapid.Check(t, func(t *rapid.T) {
		_, problems := assets.ParseAnnotations("-- " + strings.Join(rapid.SliceOfN(word, 1, 6).Draw(t, "words"), " "))
		for _, problem := range problems {
			if problem.Line != 1 || problem.Message == "" || problem.Fix == "" {
				t.Fatalf("%+v", problem)
			}
		}
	})
}
