package deploy_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhichReadsOfALoaderAreItsInputs(t *testing.T) {
	expand := strings.NewReplacer(
		"@a", "'s3:///a/*'", "@b", "'s3:///b/*'", "@x", "'s3:///x'", "@y", "'s3:///y'", "@landed", "'s3:///landed'", "@twin", "'s3:///twin'",
		"@t", "ducklake.main.t", "@own", "ducklake.main.out", "; ", "\n", "on ", "-- on s3:///", "trigger", "-- trigger",
	).Replace
	const repeats = "appended again"
	// What is wanted is the inputs and any keys that must come with them, or a part of the refusal.
	for script, want := range map[string]string{
		"append; FROM @a JOIN @x USING (id) JOIN @t USING (id)":                     "[s3:///a/*]",
		"append; FROM @a JOIN @b USING (id)":                                        "[s3:///a/* s3:///b/*]",
		"append; FROM @a WHERE id IN (FROM @b)":                                     "[s3:///a/*]",
		"append; FROM @x LEFT JOIN @a USING (id)":                                   "[s3:///x]",
		"append; FROM @x JOIN @y USING (id)":                                        "[s3:///x] with [s3:///y]",
		"append; WITH f AS (FROM @x) FROM f, (FROM @a)":                             "[s3:///a/*]",
		"append; FROM @t JOIN @a USING (id)":                                        "[s3:///a/*]",
		"append; FROM @t LEFT JOIN @a USING (id)":                                   "[s3:///a/*]",
		"append; FROM @t JOIN @x USING (id)":                                        "[] with [s3:///x]",
		"append; FROM @t JOIN @landed USING (id)":                                   "[]",
		"append; FROM @t LEFT JOIN @x USING (id)":                                   "[]",
		"append; FROM @x JOIN @landed USING (id)":                                   "[s3:///landed]",
		"append; FROM @landed JOIN @x USING (id)":                                   "[s3:///landed]",
		"append; FROM @landed JOIN @twin USING (id)":                                "[s3:///landed] with [s3:///twin]",
		"append; trigger all; FROM @x JOIN @y USING (id)":                           "[s3:///x] with [s3:///y]",
		"append; on y; FROM @x JOIN @y USING (id)":                                  "[s3:///y]",
		"append; on a/*; FROM @t JOIN @a USING (id)":                                "[s3:///a/*]",
		"append; on a/*; FROM @x UNION ALL FROM @a JOIN @y USING (id)":              "[s3:///a/* s3:///x]",
		"append; FROM @x UNION ALL FROM @a JOIN @y USING (id)":                      "[s3:///a/* s3:///x]",
		"append; FROM @a UNION ALL FROM @t":                                         repeats,
		"append; FROM (FROM @x UNION SELECT 1) JOIN @t USING (id)":                  repeats,
		"append; (FROM @t LIMIT 0) UNION ALL BY NAME FROM @a":                       "[s3:///a/*]",
		"append; FROM @a EXCEPT FROM @t":                                            "[s3:///a/*]",
		"append; FROM (FROM @a UNION FROM @t) ANTI JOIN @own USING (id)":            "[s3:///a/*]",
		"append; CREATE TEMP MACRO f() AS TABLE FROM read_csv(@a);; FROM f()":       "[s3:///a/*]",
		"append; on x; FROM @a":                                                     "[s3:///a/*]",
		"append; on x; FROM @a JOIN @t USING (id) JOIN @b USING (id)":               "[s3:///a/* s3:///b/*]",
		"append; on x; FROM @a LEFT JOIN @x USING (id)":                             "[s3:///a/*]",
		"append; on x; FROM @a JOIN @x USING (id)":                                  "[s3:///x]",
		"append; on x; FROM @a UNION ALL FROM @t":                                   "[]",
		"append; on x; FROM @t JOIN @a USING (id)":                                  "[]",
		"append; -- mute s3:///a/*; FROM @a JOIN @t USING (id)":                     "[]",
		"append; -- mute s3:///a/*; FROM @a LEFT JOIN @t USING (id)":                "[s3:///a/*]",
		"append; on x; CREATE TEMP MACRO f() AS TABLE FROM read_csv(@a);; FROM f()": "[s3:///a/*]",
		"key=id history deletes=close; on x; FROM @a":                               "[]",
		"key=id; FROM @x JOIN @y USING (id)":                                        "[s3:///x]",
		"key=id; FROM @x JOIN @a USING (id)":                                        "[s3:///a/*]",
		"key=id; FROM @a UNION ALL FROM @t":                                         "[s3:///a/*]",
		"key=id; FROM @t LEFT JOIN @a USING (id)":                                   "[]",
		"key=id history; FROM @a JOIN @t USING (id)":                                "[s3:///a/*]",
		"key=id history; on a/*; FROM @a JOIN @t USING (id)":                        "[s3:///a/*]",
		"key=id history deletes=close; FROM @a UNION ALL FROM @x":                   "[s3:///a/*]",
		"key=id history deletes=close; FROM @x UNION ALL FROM @y":                   "[]",
		"; FROM @a UNION ALL FROM @t":                                               "[]",
	} {
		d := compile(t, files{
			"f/p/load.sql":    "-- pipeline\n-- materialize ducklake://main/out " + expand(script),
			"f/p/extract.sql": expand("-- pipeline\nCOPY (SELECT 1) TO @landed;COPY (SELECT 1) TO @twin"),
		})
		loader := d.Scripts["f/p/load"]
		inputs := d.InputsOf(loader)
		got := fmt.Sprint(inputs.Once)
		if len(inputs.Paired) > 0 {
			got += fmt.Sprint(" with ", inputs.Paired)
		}
		if len(loader.Errors) > 0 {
			got = loader.Errors[0].Message
		}
		if got != want && (want != repeats || !strings.Contains(got, want)) {
			t.Errorf("%s: got %s", script, got)
		}
	}
}
