package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"

	"github.com/whorl-agent/whorl/agent"
	"github.com/whorl-agent/whorl/fingerprint"
)

// licence is a third party's fingerprinter: is this machine licensed?
type licence struct{ path string }

func (l licence) Fingerprint(context.Context) (fingerprint.Result, error) {
	_, err := os.Stat(l.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		// It could not tell. The agent keeps the last answer, and marks it stale.
		return fingerprint.Result{}, err
	}
	return fingerprint.Result{Facts: map[string]string{"licence.present": fmt.Sprint(err == nil)}}, nil
}

func Example() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	_ = os.WriteFile(dir+"/whorl.hcl", fmt.Appendf(nil, "state_dir = %q, run_dir = %[1]q", dir), 0o644)

	a, err := agent.New(agent.Options{
		ConfigPaths:    []string{dir + "/whorl.hcl"},
		Fingerprinters: map[string]fingerprint.Fingerprinter{"licence": licence{dir + "/licence.key"}},
		LogOutput:      io.Discard,
	})
	if err != nil {
		log.Panic(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		<-a.Ready()
		fmt.Println("before:", a.Store().Node().Attributes["licence.present"])
		_ = os.WriteFile(dir+"/licence.key", nil, 0o600)
		_, _ = a.Reload(ctx)
		fmt.Println("after:", a.Store().Node().Attributes["licence.present"])

		_ = os.Remove(dir + "/licence.key")
		_ = os.Symlink("licence.key", dir+"/licence.key") // a loop, so that Stat fails
		_, _ = a.Reload(ctx)
		node := a.Store().Node()
		fmt.Println("unreadable:", node.Attributes["licence.present"], node.Fingerprinters["licence"].State)
	}()
	if err := a.Run(ctx); err != nil {
		log.Panic(err)
	}
	// Output:
	// before: false
	// after: true
	// unreadable: true stale
}
