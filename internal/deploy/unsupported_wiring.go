package deploy

import (
	"github.com/millrace/millrace/pkg/assets"
)

func unsupportedWiring(u *unit, refuse refusal) {
	a := u.Annotations
	refuse(a.TriggerAll, a.TriggerLine, "trigger all", remove)
	refuse(true, a.Debounce.Line, "debounce", remove)
	refuse(true, a.Freshness.Line, "freshness", remove)
	refuse(true, a.Timeout.Line, "timeout", remove)
	for _, input := range a.On {
		refuse(input.Asset.IsPattern(), input.Line, "an on line with a glob or "+assets.PartitionToken, "name one asset on each on line")
		refuse(true, input.Debounce.Line, "debounce=", "remove the option")
	}
}
