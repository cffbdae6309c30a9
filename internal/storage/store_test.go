package storage_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/awkward"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func put(t *testing.T, store storage.Store, key string, body io.Reader) (storage.Info, error) {
	return store.Put(t.Context(), key, body, time.Now())
}

// servers give an empty bucket of each kind.
var servers = map[string]func(testing.TB) settings.Storage{"s3": testenv.S3, "versitygw": testenv.Gateway, "azure": testenv.Azure, "gcs": testenv.GCS}

func open(t *testing.T, config settings.Storage) storage.Store {
	return testenv.Must(storage.NewSet(&settings.Settings{Storages: map[string]settings.Storage{"cold": config}}).Store(t.Context(), "cold"))
}

// eachStore holds every kind of storage to one contract.
func eachStore(t *testing.T, test func(*testing.T, storage.Store)) {
	t.Run("folder", func(t *testing.T) { test(t, open(t, settings.Storage{Path: t.TempDir()})) })
	for name, newBucket := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := newBucket(t)
			testenv.Must(put(t, open(t, config), "some/prefix beside", strings.NewReader("never listed")))
			config.Prefix = "some/prefix"
			test(t, open(t, config))
		})
	}
}

func TestAListingSpansPages(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		var want, got []string
		for i := range 3*storage.ListPage + 1 {
			want = append(want, fmt.Sprintf("many/%02d é", i))
			testenv.Must(put(t, store, want[i], strings.NewReader("four")))
		}
		for _, info := range testenv.Must(store.List(t.Context(), "many/")) {
			if got = append(got, info.Key); info.Size != 4 || info.Stamp == "" || info.Modified.IsZero() {
				t.Errorf("listed %+v", info)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("listed %q", got)
		}
	})
}

// expectSetupError makes every call, none of which may pass for a missing object.
func expectSetupError(t *testing.T, store storage.Store, secret string, parts ...string) {
	t.Helper()
	_, putErr := put(t, store, "k", strings.NewReader("x"))
	_, openErr := store.Open(t.Context(), "k", 0, -1)
	_, statErr := store.Stat(t.Context(), "k")
	_, listErr := store.List(t.Context(), "")
	for call, err := range map[string]error{"put": putErr, "open": openErr, "stat": statErr, "list": listErr, "delete": store.Delete(t.Context(), "k")} {
		if _, ok := diagnostic.As(err, diagnostic.StorageSetup); !ok || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gave %v", call, err)
			continue
		}
		for _, part := range append(parts, "storage cold", "fix: ", "storages.cold in millrace.yaml") {
			if !strings.Contains(err.Error(), part) {
				t.Errorf("the error of %s lacks %q: %v", call, part, err)
			}
		}
	}
}

func TestAMissingBucketOrAWrongKeyIsExplained(t *testing.T) {
	for name, newBucket := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			missing, wrong := newBucket(t), newBucket(t)
			missing.Bucket = "absent"
			expectSetupError(t, open(t, missing), cmp.Or(missing.SecretKey, "none is needed"), "absent does not exist", "create the")

			secret := "aHVudGVyMg=="
			if wrong.SecretKey = secret; wrong.Service == settings.GCS {
				wrong, secret = newGoogle(t, wrong).account(newKey()), "PRIVATE KEY"
			}
			expectSetupError(t, open(t, wrong), secret, "refused to", "check the")
		})
	}
}

func TestAwkwardKeysRoundTripAndAreListedInOrder(t *testing.T) {
	keys := []string{"in/a b+c%20.csv", `in/it's "so" <?#&=*;>.csv`, "in/sub/é世.csv", "in.csv", "other/x"}
	eachStore(t, func(t *testing.T, store storage.Store) {
		for _, key := range keys {
			testenv.Must(put(t, store, key, strings.NewReader(key)))
			if got := string(testenv.Must(storage.ReadAll(t.Context(), store, key))); got != key {
				t.Errorf("%s holds %s", key, got)
			}
		}
		for prefix, want := range map[string][]string{"in/": keys[:3], "in": {keys[3], keys[0], keys[1], keys[2]}, "in/su": keys[2:3], "none/": nil} {
			var got []string
			for _, info := range testenv.Must(store.List(t.Context(), prefix)) {
				got = append(got, info.Key)
			}
			if !slices.Equal(got, want) {
				t.Errorf("under %q are %q, want %q", prefix, got, want)
			}
		}
	})
}

func TestAnyKeyIsKeptExactlyOrRefused(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		var kept, listed []string
		for _, text := range awkward.Texts(10) {
			key := "in/" + text + "/" + text + ".csv"
			if _, err := put(t, store, key, strings.NewReader(key)); errors.Is(err, storage.ErrBadKey) {
				continue
			} else if got, _ := storage.ReadAll(t.Context(), store, key); err != nil || string(got) != key {
				t.Errorf("%q holds %q (%v)", key, got, err)
			}
			kept = append(kept, key)
		}
		for _, info := range testenv.Must(store.List(t.Context(), "")) {
			listed = append(listed, info.Key)
		}
		if slices.Sort(kept); !slices.Equal(listed, kept) || len(kept) < 25 {
			t.Errorf("the keys are\n%q, want\n%q", listed, kept)
		}
	})
}

func TestEveryWriteHasItsOwnStamp(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		seen := map[string]bool{}
		for range 20 {
			stamp := testenv.Must(put(t, store, "k", strings.NewReader("the same"))).Stamp
			if got := testenv.Must(store.Stat(t.Context(), "k")); seen[stamp] || got.Stamp != stamp || got.Size != 8 {
				t.Fatalf("after a write stamped %s, the object is %+v", stamp, got)
			}
			seen[stamp] = true
		}
	})
}

// large spans three blocks, no two of which are alike.
var large = testenv.Must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 2*storage.BlockSize+1234)))

func TestLargeObjectsAndRanges(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		for _, size := range []int64{0, storage.BlockSize, 2 * storage.BlockSize, int64(len(large))} {
			written := testenv.Must(put(t, store, "large", iotest.HalfReader(bytes.NewReader(large[:size]))))
			if got := testenv.Must(store.Stat(t.Context(), "large")); got.Stamp != written.Stamp || !got.Modified.Equal(written.Modified) || got.Size != written.Size || got.Size != size {
				t.Errorf("wrote %+v, found %+v", written, got)
			}
			if !bytes.Equal(testenv.Must(storage.ReadAll(t.Context(), store, "large")), large[:size]) {
				t.Errorf("an object of %d bytes came back changed", size)
			}
		}
		for _, span := range [][2]int64{{0, 1}, {13, 3}, {storage.BlockSize - 2, 5}, {int64(len(large)) - 2, -1}, {5, 0}} {
			want := large[span[0]:]
			if span[1] >= 0 {
				want = want[:span[1]]
			}
			body := testenv.Must(store.Open(t.Context(), "large", span[0], span[1]))
			if got := testenv.Must(io.ReadAll(body)); !bytes.Equal(got, want) || body.Close() != nil {
				t.Errorf("range %v holds %.20x, want %x", span, got, want)
			}
		}
	})
}

func TestABrokenWriteLeavesTheOldObject(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		testenv.Must(put(t, store, "dir/k", strings.NewReader("old")))
		for _, fault := range []error{errors.New("cut off"), io.ErrUnexpectedEOF} {
			for _, size := range []int{4, storage.BlockSize + 4} {
				if _, err := put(t, store, "dir/k", io.MultiReader(bytes.NewReader(large[:size]), iotest.ErrReader(fault))); err == nil {
					t.Errorf("a write that ended in %q after %d bytes succeeded", fault, size)
				}
			}
		}
		if got := string(testenv.Must(storage.ReadAll(t.Context(), store, "dir/k"))); got != "old" || len(testenv.Must(store.List(t.Context(), ""))) != 1 {
			t.Errorf("the object holds %.20q, or something was left behind", got)
		}
	})
}

func TestAbsentObjectsAndBadKeys(t *testing.T) {
	eachStore(t, func(t *testing.T, store storage.Store) {
		testenv.Must(put(t, store, "dir/k", strings.NewReader("")))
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
