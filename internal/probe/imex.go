package probe

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/whorl-agent/whorl/internal/subprocess"
)

// isIMEXQuery finds "nvidia-imex-ctl -q", also behind a program such as chroot. It exits 0
// whatever state the daemon is in, so its exit status is no evidence.
func isIMEXQuery(argv []string) bool {
	at := slices.IndexFunc(argv, func(word string) bool { return filepath.Base(word) == "nvidia-imex-ctl" })
	return at >= 0 && slices.Contains(argv[at:], "-q")
}

func checkIMEXState(stdout []byte) error {
	if state := subprocess.Tail(stdout); state != "READY" {
		return fmt.Errorf("it printed %q, not READY", state)
	}
	return nil
}
