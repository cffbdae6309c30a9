package cdc

// appendString adds valid UTF-8 as a JSON string. With encoding/json, this would be most of the cost of a change.
func appendString[T string | []byte](line []byte, text T) []byte {
	const hex = "0123456789abcdef"
	line, plain := append(line, '"'), 0
	for i := range len(text) {
		switch b := text[i]; {
		case b == '"' || b == '\\':
			line, plain = append(append(line, text[plain:i]...), '\\', b), i+1
		case b < ' ':
			line, plain = append(append(line, text[plain:i]...), '\\', 'u', '0', '0', hex[b>>4], hex[b&15]), i+1
		}
	}
	return append(append(line, text[plain:]...), '"')
}
