package sqltext

import "testing"

func TestTheClockAndChanceMakeAQueryVolatile(t *testing.T) {
	for query, want := range map[string]bool{
		"SELECT NOW()": true, "SELECT current_date - 1": true, "SELECT age(born)": true, "SELECT main.random()": true, "FROM t USING SAMPLE 5": true,
		"SELECT age(died, born)": false, "SELECT now, t.current_date, 'today()' FROM t": false, `SELECT "current_date" AS sample`: false,
	} {
		if tokens, _ := Tokenize(query); tokens.IsVolatile() != want {
			t.Errorf("%s: got %t", query, !want)
		}
	}
}
