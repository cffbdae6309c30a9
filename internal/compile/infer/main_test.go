package infer_test

import (
	"testing"

	"github.com/millrace/millrace/internal/testenv/seed"
)

func TestMain(m *testing.M) {
	seed.Fix()
	m.Run()
}
