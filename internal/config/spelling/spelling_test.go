package spelling

import "testing"

func TestNearest(t *testing.T) {
	for name, want := range map[string]string{"odrers": "orders", "order": "orders", "ORDERS": "orders", "cat": "bat", "payments": ""} {
		if got, _ := Nearest(name, []string{"hat", "orders_daily", "orders", "bat"}); got != want {
			t.Errorf("Nearest(%s) = %q, want %q", name, got, want)
		}
	}
}
