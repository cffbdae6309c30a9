package storage_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/millrace/millrace/internal/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func put(t *testing.T, store storage.Store, key string, body io.Reader) (storage.Info, error) {
	return store.Put(t.Context(), key, body, time.Now())
}

// eachStore holds a folder and a bucket to one contract.
func eachStore(t *testing.T, test func(*testing.T, storage.Store)) {
	bucket := testenv.S3(t)
	bucket.Prefix = "some/prefix"
	set := storage.NewSet(&settings.Settings{Storages: map[string]settings.Storage{"folder": {Path: t.TempDir()}, "bucket": bucket}})
	for _, name := range []string{"folder", "bucket"} {
		t.Run(name, func(t *testing.T) { test(t, must(set.Store(t.Context(), name))) })
	}
}

func TestAwkwardKeysRoundTripAndAreListedInOrder(t *testing.T) {
	keys := []string{"in/a b+c%20.csv", "in/it's ?#&=*.csv", "in/sub/é世.csv", "in.csv", "other/x"}
	eachStore(t, func(t *testing.T, store storage.Store) {
		for _, key := range keys {
			must(put(t, store, key, strings.NewReader(key)))
			if got := string(must(storage.ReadAll(t.Context(), store, key))); got != key {
				t.Errorf("%s holds %s", key, got)
			}
		}
		for prefix, want := range map[string][]string{"in/": keys[:3], "in": {keys[3], keys[0], keys[1], keys[2]}, "in/su": keys[2:3], "none/": nil} {
			var got []string
			for _, info := range must(store.List(t.Context(), prefix)) {
				got = append(got, info.Key)
			}
			if !slices.Equal(got, want) {
				t.Errorf("under %q are %q, want %q", prefix, got, want)
			}
		}
	})
}

func TestEveryWriteHasItsOwnStamp(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		seen := map[string]bool{}
		for range 20 {
			stamp := must(put(t, store, "k", strings.NewReader("the same"))).Stamp
			if got := must(store.Stat(t.Context(), "k")); seen[stamp] || got.Stamp != stamp || got.Size != 8 {
				t.Fatalf("after a write stamped %s, the object is %+v", stamp, got)
			}
			seen[stamp] = true
		}
	})
}

func TestLargeObjectsAndRanges(t *testing.T) {
	large := bytes.Repeat([]byte("0123456789"), 2<<20)
	eachStore(t, func(t *testing.T, store storage.Store) {
		written := must(put(t, store, "large", iotest.HalfReader(bytes.NewReader(large))))
		if got := must(store.Stat(t.Context(), "large")); got.Stamp != written.Stamp || !got.Modified.Equal(written.Modified) || got.Size != written.Size || got.Size != int64(len(large)) {
			t.Errorf("wrote %+v, found %+v", written, got)
		}
		for want, span := range map[string][2]int64{"345": {13, 3}, "89": {written.Size - 2, -1}, "": {5, 0}} {
			body := must(store.Open(t.Context(), "large", span[0], span[1]))
			if got := string(must(io.ReadAll(body))); got != want || body.Close() != nil {
				t.Errorf("range %v holds %q, want %q", span, got, want)
			}
		}
	})
}

func TestABrokenWriteLeavesTheOldObject(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		must(put(t, store, "dir/k", strings.NewReader("old")))
		for _, fault := range []error{errors.New("cut off"), io.ErrUnexpectedEOF} {
			if _, err := put(t, store, "dir/k", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(fault))); err == nil {
				t.Errorf("a write that ended in %q succeeded", fault)
			}
		}
		if got := string(must(storage.ReadAll(t.Context(), store, "dir/k"))); got != "old" || len(must(store.List(t.Context(), ""))) != 1 {
			t.Errorf("the object holds %q, or something was left behind", got)
		}
	})
}

func TestAbsentObjectsAndBadKeys(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		must(put(t, store, "dir/k", strings.NewReader("")))
		for range 2 {
			if err := store.Delete(t.Context(), "dir/k"); err != nil {
				t.Error(err)
			}
		}
		for _, key := range []string{"dir/k", "dir"} {
			_, statErr := store.Stat(t.Context(), key)
			if _, err := store.Open(t.Context(), key, 0, -1); !errors.Is(err, storage.ErrNotFound) || !errors.Is(statErr, storage.ErrNotFound) {
				t.Errorf("%s gave %v and %v", key, err, statErr)
			}
		}
		for _, key := range []string{"", "../up", "a/../../up", "/root", "a//b", "a/", "nul\x00", "\xff", strings.Repeat("x", 256)} {
			if _, err := put(t, store, key, strings.NewReader("x")); !errors.Is(err, storage.ErrBadKey) {
				t.Errorf("the key %q gave %v", key, err)
			}
		}
	})
}
