package publish

import "testing"

func TestOnlyExcludeHoldsBackWhatIsAlwaysPublished(t *testing.T) {
	s := Settings{Include: []string{}, Always: []string{"condition.*"}, Exclude: []string{"*.reason"}}
	for key, want := range map[string]bool{"condition.C.state": true, "condition.C.reason": false, "gpu.count": false} {
		if got := s.selects(key); got != want {
			t.Errorf("%s is selected: %t, want %t", key, got, want)
		}
	}
}
