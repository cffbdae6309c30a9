package mqtt

import (
	"strings"
	"testing"
)

func TestWhichTopicsAFilterMatches(t *testing.T) {
	for filter, c := range map[string]struct{ matches, not string }{
		"a/b":            {"a/b", "a a/b/c a/B"},
		"a/+":            {"a/b a/", "a a/b/c"},
		"a/#":            {"a a/b a/b/c", "b ab"},
		"+/+/c":          {"a/b/c //c", "a/c"},
		"$share/all/a/+": {"a/b", "all/a/b"},
	} {
		for want, topics := range map[bool]string{true: c.matches, false: c.not} {
			for _, topic := range strings.Fields(topics) {
				if (Topic{Filter: filter}).matches(topic) != want {
					t.Errorf("%s on %s is %t", filter, topic, !want)
				}
			}
		}
	}
}

func TestASessionIsKeptUnlessTheFileSaysOtherwise(t *testing.T) {
	for settings, want := range map[string]bool{
		`"client_version": "v3"`: true, `"v5_config": {"topic_alias_maximum": 5}`: true, `"v5_config": null`: true,
		`"client_version": "v3", "v3_config": {"clean_session": true}`: false,
		`"v5_config": {"clean_start": true}`:                           false,
		`"v5_config": {"session_expiry_interval": 0}`:                  false,
	} {
		trigger, err := Parse([]byte(`{"mqtt_resource_path": "f/m", "subscribe_topics": [{"topic": "a"}], ` + settings + `}`))
		if err != nil || trigger.keepsSession() != want {
			t.Errorf("with %s, a session is kept: %t (%v)", settings, !want, err)
		}
	}
}
