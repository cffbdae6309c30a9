package infer

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

var bashArgument = regexp.MustCompile(`^([A-Za-z_]\w*)="\$(?:(\d)|\{(\d+)(?::?[-?].*)?\})"\s*(?:#.*)?$`)

// Bash reads a Bash script, whose arguments are named by unindented lines such as a="$1" and b="${2:-x}".
func Bash(source string) Facts {
	facts := Facts{ReadsUnknown: true}
	names, lines := map[int]string{}, map[int]int{}
	for i, line := range strings.Split(source, "\n") {
		if found := bashArgument.FindStringSubmatch(line); found != nil {
			if position, _ := strconv.Atoi(found[2] + found[3]); position > 0 && names[position] == "" {
				names[position], lines[position] = found[1], i+1
			}
		}
	}
	for position := 1; names[position] != ""; position++ {
		facts.Params = append(facts.Params, Param{Name: names[position]})
	}
	gap := len(facts.Params) + 1
	for position, name := range names {
		if position > gap {
			facts.report(diagnostic.Warning, lines[position], name+" gets no value, because no line takes $"+strconv.Itoa(gap), "number the arguments from 1, without a gap")
		}
	}
	return facts
}
