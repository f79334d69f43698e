package probe

import (
	"path/filepath"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestTheIMEXQueryMustPrintReady(t *testing.T) {
	ctl := testenv.Script(t, filepath.Join(t.TempDir(), "nvidia-imex-ctl"), `echo "$2"`)
	for state, want := range map[string]bool{
		"READY": true, "INITIALIZING": false, "WAITING_FOR_PEERS": false, "WAITING_FOR_RECOVERY": false,
		"INIT_GPU": false, "SHUTTING_DOWN": false, "NOT READY": false, "": false,
	} {
		for _, argv := range [][]string{{ctl, "-q", state}, {"env", ctl, "-q", state}} {
			if err := (Probe{Command: argv}).Check(t.Context()); (err == nil) != want {
				t.Errorf("%q: got %v", argv, err)
			}
		}
	}
	testenv.Must(t, Probe{Command: []string{ctl, "-N", "a table"}}.Check(t.Context()))
}
