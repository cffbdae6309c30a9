package postgres

import (
	"fmt"
	"slices"
)

// The stream names a table's columns as they were, in the order of their numbers, and the catalog has them as they are.
// A name alone does not prove which column it is, so each must also stand at the position that its number gives it.

// checkPositions says why the catalog does not prove which columns the transaction xid has written, or else gives "".
func (k *known) checkPositions(source *streamedTable, now *sourceTable, xid uint32) (cause string) {
	var rest []string
	for _, column := range source.Columns {
		rest = append(rest, column.Name)
	}
	previous, mayBeShifted := 0, false
	for _, a := range now.columns {
		isNew, at := k.Table.Index(a.Name) < 0, slices.Index(rest, a.Name)
		if at < 0 && !isNew {
			return fmt.Sprintf("%s.%s has been renamed for a time", now, a.Name)
		}
		others := rest
		if at >= 0 {
			others, rest = rest[:at], rest[at+1:]
		}
		g := k.gapBetween(previous, a.Number, others, now, xid)
		previous, mayBeShifted = a.Number, isNew && (mayBeShifted || g.mayHaveFewer)
		alteredSince := !precedes(parseXID(a.Altered), xid)
		switch {
		case g.hasFewer || at < 0 && mayBeShifted && alteredSince:
			return fmt.Sprintf("%s.%s may have been renamed after it was written", now, a.Name)
		case at < 0:
			return "" // It was added later, as were those after it.
		case isNew && g.mayHaveMore && alteredSince:
			return fmt.Sprintf("%s.%s may have been dropped and added again", now, a.Name)
		}
	}
	return ""
}

// gap compares the dropped and excluded columns between two mirrored ones with the names that the stream has there.
// If it has fewer columns than names, one of the names is a mirrored column's. If it has more, it has the mirrored column's name too.
type gap struct{ hasFewer, mayHaveFewer, mayHaveMore bool }

func (k *known) gapBetween(low, high int, names []string, now *sourceTable, xid uint32) (g gap) {
	// Of the columns whose names were never seen, the transaction had those dropped later, and may have had those that it dropped itself.
	var columns, droppedLater, droppedWithin int
	unexplained := len(names)
	for number := low + 1; number < high; number++ {
		was, excluded := now.excluded[number]
		dropped := slices.Contains(now.Dropped, number)
		if !dropped && !excluded {
			continue
		}
		var seenAs []string
		if columns++; excluded {
			seenAs = now.namesOfExcluded(number, was)
		}
		for name, its := range k.Numbers {
			if its == number {
				seenAs = append(seenAs, name)
			}
		}
		switch by, recent := now.DroppedBy[number]; {
		case dropped && (!recent || precedes(by, xid)):
		case slices.ContainsFunc(seenAs, func(name string) bool { return slices.Contains(names, name) }):
			unexplained--
		case seenAs != nil:
		case by == xid:
			droppedWithin++
		default:
			droppedLater++
		}
	}
	return gap{
		hasFewer:     columns < len(names) || slices.ContainsFunc(names, func(name string) bool { _, mirrored := now.column(name); return mirrored }),
		mayHaveFewer: droppedLater < unexplained,
		mayHaveMore:  droppedLater+droppedWithin > max(unexplained, 0),
	}
}
