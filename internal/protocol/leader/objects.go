package leader

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// ObjectsQuery asks what some keys and globs stand for. The answer may take long, since each new
// object is read, so the call is repeated with the same ID until its last page has come.
type ObjectsQuery struct {
	ID       string         `json:"id"`
	Patterns []assets.Asset `json:"patterns,omitempty"`
	// Observe has the leader log what other programs have done to the lakes, and to those of the patterns that trigger scripts. The answer then has no objects.
	Observe bool `json:"observe,omitempty"`
	// Forget has the leader keep nothing of what it reads for the answer, and so write nothing.
	Forget bool `json:"forget,omitempty"`
	// Offset counts the objects of the earlier pages.
	Offset int `json:"offset,omitempty"`
}

// ObjectsPage is a part of the answer.
type ObjectsPage struct {
	Objects []Object `json:"objects,omitempty"`
	More    bool     `json:"more,omitempty"`
	// Restart says that the earlier pages came from another leader, and are void.
	Restart bool `json:"restart,omitempty"`
}

// ObjectState says why what an object holds does not count. It is empty if that does.
type ObjectState string

// The states.
const (
	// Unconfirmed was written by a run, and named by no checkpoint or success.
	Unconfirmed ObjectState = "unconfirmed"
	// Writing is open for writing, or still growing.
	Writing ObjectState = "writing"
	// Ignored is a temporary file, or a lake's.
	Ignored ObjectState = "ignored"
	// Superseded is a page whose rows count under another key of the same glob, since a full refresh has landed them twice.
	Superseded ObjectState = "superseded"
)

// Object is what a key holds. Its version has no copy, and keeps its stamp for as long as it keeps its content.
type Object struct {
	jobs.Version
	// Pattern is the index of the query's pattern that it answers.
	Pattern int         `json:"pattern,omitempty"`
	State   ObjectState `json:"state,omitempty"`
	// ETag is the stamp that a listing gave it, where that is not the stamp of a version.
	ETag string `json:"etag,omitempty"`
	// Landed says that it was put in its subscribers' inboxes.
	Landed bool `json:"landed,omitempty"`
	// Unreported says that another program has just put it there, and the next look will land it.
	Unreported bool `json:"unreported,omitempty"`
	// Earlier is the version that counts in the place of one that does not yet. It has a copy if that is still kept.
	Earlier *jobs.Version `json:"earlier,omitempty"`
}

// Counted gives the version that stands for the object, if any does.
func (o Object) Counted() (jobs.Version, bool) {
	if o.Earlier != nil {
		return *o.Earlier, true
	}
	return o.Version, o.State == ""
}

// DescribeFault says why a key or a glob cannot be listed or read.
func DescribeFault(pattern assets.Asset, fault error) string {
	return fmt.Sprintf("%s cannot be looked at: %s", pattern, diagnostic.OneLine(fault.Error()))
}

// NoObjects is the digest of a key or a glob that stands for none.
const NoObjects = "none"

// Digest identifies the keys and contents of some objects, which are in the order of their keys.
func Digest(versions []jobs.Version) string {
	if len(versions) == 0 {
		return NoObjects
	}
	sum := sha256.New()
	for _, version := range versions {
		fmt.Fprintf(sum, "%q %s\n", version.Asset.Path, version.Content)
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

// Ask gathers the pages, and gives each pattern's objects in the order of their keys. call reaches the leader.
func (q ObjectsQuery) Ask(ctx context.Context, call func(context.Context, Call) (Reply, error)) (map[assets.Asset][]Object, error) {
	found := map[assets.Asset][]Object{}
	q.ID = rand.Text()
	for more := q.Observe || len(q.Patterns) > 0; more; {
		reply, err := call(ctx, Call{Objects: &q})
		if err != nil {
			return nil, err
		}
		page := reply.Objects
		if page.Restart {
			q.Offset = 0
			clear(found)
		}
		for _, object := range page.Objects {
			found[q.Patterns[object.Pattern]] = append(found[q.Patterns[object.Pattern]], object)
		}
		q.Offset, more = q.Offset+len(page.Objects), page.More
	}
	return found, nil
}
