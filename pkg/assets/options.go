package assets

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/config/spelling"
)

// options maps the name of a flag, or of an option with its "=", to what takes the value.
type options map[string]func(value string) error

var optionSyntax = regexp.MustCompile(`^(\w[\w-]*)(?:(=)("[^"]*"|'[^']*'|[^\s"']\S*|))?(?:\s+|$)`)

// parseOptions reads flags and k=v, k="v w" and k='v w'.
func parseOptions(text string, allowed options) error {
	seen := map[string]bool{}
	for text != "" {
		parts := optionSyntax.FindStringSubmatch(text)
		if parts == nil {
			return unexpected(text)
		}
		name, value := parts[1]+parts[2], unquote(parts[3])
		set := allowed[name]
		switch {
		case set == nil && allowed[name+"="] != nil, set != nil && parts[2] != "" && value == "":
			return fmt.Errorf("%s needs a value, as in %[1]s=<value>, with no spaces around the =", parts[1])
		case set == nil:
			return oneOf("option", name, slices.Sorted(maps.Keys(allowed)))
		case seen[name]:
			return fmt.Errorf("%s is given twice", name)
		}
		if err := set(value); err != nil {
			return err
		}
		seen[name], text = true, text[len(parts[0]):]
	}
	return nil
}

func setText(field *string) func(string) error {
	return func(text string) error {
		*field = text
		return nil
	}
}

func setFlag(field *bool) func(string) error {
	return func(string) error {
		*field = true
		return nil
	}
}

func setColumns(field *[]string) func(string) error {
	return func(text string) (err error) {
		*field, err = parseColumns(text)
		return err
	}
}

func parseColumns(list string) ([]string, error) {
	var columns []string
	for column := range strings.SplitSeq(list, ",") {
		column = unquote(strings.TrimSpace(column))
		if column == "" {
			return nil, fmt.Errorf("a column is missing from the list %q; separate columns with a comma and no space", list)
		}
		if slices.ContainsFunc(columns, func(other string) bool { return strings.EqualFold(other, column) }) {
			return nil, fmt.Errorf("the column %s is listed twice", column)
		}
		columns = append(columns, column)
	}
	return columns, nil
}

func parseCount(text string, least int) (int, error) {
	count, err := strconv.ParseInt(text, 10, 32)
	if err != nil || int(count) < least {
		return 0, fmt.Errorf("the count must be a whole number of at least %d, not %q", least, text)
	}
	return int(count), nil
}

func unquote(text string) string {
	if len(text) >= 2 && (text[0] == '"' || text[0] == '\'') && text[len(text)-1] == text[0] {
		return text[1 : len(text)-1]
	}
	return text
}

// oneOf checks a word against the choices, and names the nearest when it is none of them.
func oneOf(what, word string, choices []string) error {
	if slices.Contains(choices, word) {
		return nil
	}
	if word == "" {
		return fmt.Errorf("the %s is missing", what)
	}
	if nearest, ok := spelling.Nearest(word, choices); ok {
		return fmt.Errorf("unknown %s %q; did you mean %q?", what, word, nearest)
	}
	return fmt.Errorf("unknown %s %q; the choices are %s", what, word, strings.Join(choices, ", "))
}

func unexpected(text string) error {
	if _, isComment := cutComment(text); isComment {
		return errors.New("an annotation cannot end in a comment; give the comment its own line")
	}
	return fmt.Errorf("unexpected %q", text)
}

var (
	leadingURI = regexp.MustCompile(`^(?:"[^"]*"|\S)+`)
	// An object's key may hold spaces, which shows in its going on to a file extension.
	leadingKeyWithSpaces = regexp.MustCompile(`^s3://[^\s,]+(?: +[\pL\pN(][^\s=:]*)+\.\w+\b`)
)

// cutAsset reads the URI at the start of text.
func cutAsset(text string) (Asset, string, error) {
	uri := leadingKeyWithSpaces.FindString(text)
	if uri == "" {
		uri = leadingURI.FindString(text)
	}
	if uri == "" {
		return Asset{}, "", errors.New("the asset's URI is missing")
	}
	if strings.HasSuffix(uri, ",") || strings.HasSuffix(uri, ";") {
		return Asset{}, "", fmt.Errorf("unexpected %q after the URI; a line names one asset", uri[len(uri)-1:])
	}
	asset, err := Parse(uri)
	return asset, strings.TrimSpace(text[len(uri):]), err
}
