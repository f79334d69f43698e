package term

import (
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestTerms(t *testing.T) {
	facts := map[string]string{"os.version": "12", "empty": "", "odd": "a!=b", "spaced": " x"}
	for text, want := range map[string]bool{
		"os.version": true, "os.version=12": true, "os.version==12": true, "os.version = 12": true, "os.version=1": false,
		"os.version!=12": false, "os.version != 12": false, "os.version!==12": false, "os.version!=13": true, "os.version!=": true,
		"missing": false, "missing=": false, "missing!=12": false,
		"empty=": true, "empty!=": false, "odd=a!=b": true, "odd!=a!=b": false, "spaced= x": true,
	} {
		parsed, err := Parse(text)
		testenv.Must(t, err)
		if unmet := Unmet([]Term{parsed}, facts); (len(unmet) == 0) != want {
			t.Errorf("%s: got %q, want it to hold: %t", text, unmet, want)
		}
	}
}

func TestUnknownOperatorsAreRefused(t *testing.T) {
	for _, text := range []string{"", "=1", "!=1", "a>=1", "a<=1", "a>1", "a < 1", "a<>1", "a~=1", "!a", "a!", "!a=1"} {
		if parsed, err := Parse(text); err == nil {
			t.Errorf("%q became %+v", text, parsed)
		}
	}
}
