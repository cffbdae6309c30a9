package deploy_test

import "testing"

func TestWhichScriptsMayLoadSeveralWebhooksInOneCommit(t *testing.T) {
	const query = "\nSELECT id, payload AS v FROM trigger_events"
	for source, want := range map[string]bool{
		"append" + query:         true,
		"key=id history" + query: true,
		"append quarantine=5%\n-- data_test not_null id\n-- data_test unique v" + query:    true,
		"key=id\n-- data_test unique id\n-- data_test unique v severity=warn" + query:      true,
		"append\nSET TimeZone = 'UTC'; CREATE TEMP VIEW e AS FROM trigger_events;\nFROM e": true,
		"append\n-- data_test relationships id -> ducklake://main/other.id" + query:        true,
		"append\n-- data_test relationships v -> ducklake://main/x.id" + query:             false,
		"key=id\n-- data_test unique v" + query:                                            false,
		"append\n-- data_test min_rows 2" + query:                                          false,
		"key=id history deletes=close" + query:                                             false,
		"append\n-- $n (integer)" + query:                                                  false,
		"append\nCREATE TEMP TABLE e AS FROM trigger_events LIMIT 1;\nFROM e":              false,
		"append\nSET VARIABLE n = (SELECT count(*) FROM trigger_events);" + query:          false,
		"append\nSELECT 1 AS id":                                                           false,
		query:                                                                              false,
	} {
		d := compile(t, files{"f/p/x.sql": "-- pipeline\n-- on webhook\n-- materialize ducklake://main/x " + source, "f/p/other.sql": table("other", "")})
		if s := d.Scripts["f/p/x"]; len(s.Errors) > 0 || d.GroupsWebhooks(s) != want {
			t.Errorf("%s\nwant %t, and the errors are %v", source, want, s.Errors)
		}
	}
}
