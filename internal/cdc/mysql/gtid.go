package mysql

import (
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"
)

// gtid names one transaction, on every server that replicates it. MySQL's has the first three fields, and MariaDB's the last.
type gtid struct {
	server  uuid.UUID
	tag     mysql.Tag
	number  int64
	mariaDB mysql.MariadbGTID
}

// gtidSet is a position in the binlog: the transactions that come before it.
type gtidSet struct{ mysql.GTIDSet }

func parseGTIDs(mariaDB bool, text string) (gtidSet, error) {
	parse := mysql.ParseMysqlGTIDSet
	if mariaDB {
		parse = mysql.ParseMariadbGTIDSet
	}
	set, err := parse(text)
	if err != nil {
		return gtidSet{}, fmt.Errorf("read the GTID set %q: %w", text, err)
	}
	return gtidSet{set}, nil
}

func (s gtidSet) clone() gtidSet { return gtidSet{s.Clone()} }

func (s gtidSet) covers(other gtidSet) bool { return s.Contain(other.GTIDSet) }

func (s gtidSet) has(id gtid) bool {
	if set, ok := s.GTIDSet.(*mysql.MariadbGTIDSet); ok {
		last := set.Sets[id.mariaDB.DomainID]
		return last != nil && last.Contain(&id.mariaDB)
	}
	return (*s.GTIDSet.(*mysql.MysqlGTIDSet))[id.server][id.tag].Contain(mysql.IntervalSlice{{Start: id.number, Stop: id.number + 1}})
}

func (s gtidSet) add(id gtid) {
	switch set := s.GTIDSet.(type) {
	case *mysql.MariadbGTIDSet:
		set.Sets[id.mariaDB.DomainID] = &id.mariaDB
	case *mysql.MysqlGTIDSet:
		set.AddGTIDWithTag(id.server, id.tag, id.number)
	}
}

// count is the number of transactions. It rises with each commit, and is the same on a server that has taken over.
func (s gtidSet) count() (n uint64) {
	switch set := s.GTIDSet.(type) {
	case *mysql.MariadbGTIDSet:
		for _, last := range set.Sets {
			n += last.SequenceNumber
		}
	case *mysql.MysqlGTIDSet:
		for _, tags := range *set {
			for _, intervals := range tags {
				for _, interval := range intervals {
					n += uint64(interval.Stop - interval.Start)
				}
			}
		}
	}
	return n
}
