package triggers_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// folder keeps the parts of batches in memory.
type folder map[string]string

func (s folder) Store(_ context.Context, part io.Reader) (string, error) {
	content, err := io.ReadAll(part)
	name := fmt.Sprint("part-", len(s))
	s[name] = string(content)
	return name, err
}

func ExampleStoreRecords() {
	parts := folder{}
	batch, err := triggers.StoreRecords(context.Background(), parts, "f/depot/scans", []triggers.Record{
		{Source: "scans", Offset: new(int64(40)), Payload: []byte(`{"parcel": 7}`)},
		{Source: "scans", Offset: new(int64(41)), Payload: []byte{0xff, 'x'}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(batch.Range)
	for record, err := range triggers.ReadRecords(strings.NewReader(parts[batch.Parts[0]])) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q\n", record.Payload)
	}
	// Output:
	// scans offset 40 to scans offset 41
	// "{\"parcel\": 7}"
	// "\xffx"
}
