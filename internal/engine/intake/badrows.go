package intake

// BadRow is a row that cannot be parsed, or has a value that its column cannot hold.
type BadRow struct {
	// File is the file's own name, and Line is where the row starts in it.
	File string
	Line int
	// Text is the row as it was written, with U+FFFD for bytes that do not decode.
	Text   string
	Reason string
}

// problem is what is wrong with a row, and how to mend it.
type problem struct{ reason, fix string }
