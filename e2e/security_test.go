package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// These hold the lines of docs/reference/security.md that no other scenario does.

func TestAReaderCanChangeNothing(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.configure(`daemon "d" { command = ["/bin/sleep", "600"], autostart = false }`)
	a := m.start()
	reader := m.nobody(uint32(os.Getegid()))
	for _, command := range []string{"reload", "upgrade", "daemon ensure d", "daemon restart d", "daemon stop d", "fleet forget n", "rollout pause p"} {
		reader.whorl(1, strings.Fields(command)...).logs("needs root or the agent's own user")
	}
	for _, command := range []string{"status", "history", "daemon status", "fleet nodes", "rollout status"} {
		reader.whorl(0, strings.Fields(command)...)
	}
	reader.whorl(1, "agent", "-seamless-upgrades").logs("permission denied")
	a.expect("daemon.d.state=stopped")
}

func TestSecretsReachNoLogReplyOrStateFile(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	const secret = "s3cret-canary"
	m := newMachine(t)
	m.write("secret", secret)
	m.env = []string{"NOMAD_HTTP_AUTH=user:" + secret}
	m.configure(fmt.Sprintf(`log_level = "trace", vault { token = %q }, api { listen = "127.0.0.1:4650", token_file = "$DIR/secret" }
		publish "nomad" { address = "http://user:%[1]s@127.0.0.1:1", token_file = "$DIR/secret" }
		fleet { endpoints = ["http://127.0.0.1:1"], username = "u", password_file = "$DIR/secret" }`, secret))
	a := m.start()
	testenv.Eventually(t, "both have tried", func() bool {
		publishers := a.node().Publishers
		return publishers["nomad"].Error != "" && publishers["fleet"].Error != ""
	})
	seen := m.request("POST", "/v1/reload") + m.request("GET", "/v1/node") + m.request("GET", "/metrics")
	a.stop()
	if seen += a.stderr.String(); strings.Contains(seen, secret) {
		t.Errorf("the secret is in:\n%s", seen)
	}

	testenv.Must(t, filepath.Walk(m.path("state"), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		if err == nil && !info.IsDir() && strings.Contains(testenv.Read(t, path), secret) {
			t.Errorf("the secret is in %s", path)
		}
		return err
	}))
}

func TestAStateDirThatOthersCanWriteGetsAWarning(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	testenv.Must(t, os.Mkdir(m.path("state"), 0o700))
	for mode, want := range map[os.FileMode]bool{0o755: false, 0o770: true, 0o707: true} {
		testenv.Must(t, os.Chmod(m.path("state"), mode))
		a := m.start()
		a.stop()
		if warned := strings.Contains(a.stderr.String(), "others can write in state_dir"); warned != want {
			t.Errorf("mode %o: warned is %t", mode, warned)
		}
	}
}
