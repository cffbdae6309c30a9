package jobs_test

import (
	"fmt"

	"github.com/millrace/millrace/pkg/jobs"
)

func ExampleDecode() {
	var job jobs.Job
	fmt.Println(jobs.Decode([]byte(`{"format": 1, "run": "r7", "attempt": 2, "tag": "heavy"}`), jobs.Format, &job), job, job.Tag)
	fmt.Println(jobs.Decode([]byte(`{"format": 2, "run": ["r7"]}`), jobs.Format, &job))
	// Output:
	// <nil> r7.2 heavy
	// it has format 2, and this version reads format 1
	//   fix: upgrade Millrace
}
