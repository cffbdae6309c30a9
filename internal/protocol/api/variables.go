package api

// Variable is the body with which a variable is set.
type Variable struct {
	Value  string `json:"value"`
	Secret bool   `json:"secret"`
}

// VariableSet answers it, and never holds the value.
type VariableSet struct {
	Path string `json:"path"`
	// Secret is also set for a variable that already was one.
	Secret bool `json:"secret"`
}

// ValueLimit bounds the JSON that sets a variable, a resource or a script's state.
const ValueLimit = 8 << 20
