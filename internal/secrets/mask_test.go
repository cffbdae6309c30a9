package secrets_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/secrets"
)

func maskOf(values ...string) *secrets.Mask {
	mask := &secrets.Mask{}
	mask.Add(values...)
	return mask
}

func TestEveryEncodingIsMaskedHoweverItIsSplit(t *testing.T) {
	mask := maskOf(`p"ä<s' w`, "abcabc", "cabX", "no", "first line\nsecond line\n")
	for text, want := range map[string]string{
		`is p"ä<s' w!`:                       "is ***!",
		`"p\"ä<s' w" "p\"\u00e4<s' w"`:       `"***" "***"`,
		`'p"ä<s\' w' ?k=p%22%C3%A4%3Cs%27+w`: "'***' ?k=***",
		"abcabcabcabX, no abcab":             "***, no abcab",
		"> first line\n> second line\n":      "> ***\n> ***\n",
		`first line\nsecond line.`:           "***.",
	} {
		if got := mask.Text(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
		for size := 1; size <= len(text); size++ {
			stream, got := secrets.Stream{Mask: mask}, ""
			for piece := range slices.Chunk([]byte(text), size) {
				got += string(stream.Next(piece))
			}
			if got += string(stream.End()); got != want {
				t.Errorf("%q in pieces of %d became %q, want %q", text, size, got, want)
			}
		}
	}
}

func TestASecretThatIsCutOffIsMasked(t *testing.T) {
	stream := secrets.Stream{Mask: maskOf("0123456789abcdef")}
	if got := string(stream.Next([]byte("key 0123456789a"))) + string(stream.End()); got != "key ***" {
		t.Errorf("got %q", got)
	}
}

func TestMaskedJSONStaysValid(t *testing.T) {
	got := maskOf("sésame", "4711", "null").JSON([]byte(`{"s\u00e9same": ["a sésame", 4711, 1.50, null], "b": "{\"k\": \"s\\u00e9same\"}"}`))
	if want := `{"***": ["a ***", "***", 1.50, null], "b": "{\"k\": \"***\"}"}`; string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestCredentialsOfAResource(t *testing.T) {
	found := secrets.InResource([]byte(`{"user": "ann", "password": "a\"b", "auth": {"token": "t", "secretKey": "$var:f/a/b"},
		"next_page_token": "p", "awsSessionToken": "s", "client_secret": "c", "url": "postgres://ann:c%40d@db/app"}`))
	if got := strings.Join(found, " "); got != `a"b t s c c@d` {
		t.Errorf("got %s", got)
	}
}
