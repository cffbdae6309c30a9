package sqltext

var (
	// clockWords read the clock without brackets.
	clockWords = []string{"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
	// volatileFunctions give another value in each run.
	volatileFunctions = []string{
		"now", "today", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp", "current_localtime", "current_localtimestamp",
		"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "getenv",
	}
)

// IsVolatile reports whether the SQL reads the clock or draws at random, and so may give other rows from the same inputs.
func (ts Tokens) IsVolatile() bool {
	for i, token := range ts {
		switch called := ts.At(i + 1).Is("("); {
		case token.Is(clockWords...) && (called || !ts.At(i-1).Is(".")),
			called && token.IsNamed(volatileFunctions...),
			called && token.IsNamed("age") && len(ts.Inside(i+1).SplitCommas()) == 1,
			token.Is("TABLESAMPLE"), token.Is("SAMPLE") && ts.At(i-1).Is("USING"):
			return true
		}
	}
	return false
}
