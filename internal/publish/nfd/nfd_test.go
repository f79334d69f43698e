package nfd

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/publish"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNFDFileStaysWithinItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "whorl")
	nfd := newNFD(block{Path: path, LabelDomain: "whorl.node"})
	facts := map[string]string{"z": "1"}
	for i := range 1000 {
		facts[fmt.Sprint("flood.", i)] = strings.Repeat("x", 60)
	}
	m := publish.MapFacts(nfd, facts)
	testenv.Must(t, nfd.Write(t.Context(), nil, m.Values))

	if size := len(testenv.Read(t, path)); size > 65_536 || size < 65_400 {
		t.Errorf("the file has %d bytes", size)
	}
	if m.Values["whorl.node/z"] != "1" || len(m.Values)+len(m.Warnings) != len(facts) {
		t.Errorf("%d labels, %d warnings, and z is %q", len(m.Values), len(m.Warnings), m.Values["whorl.node/z"])
	}
	held, err := nfd.Held(t.Context())
	testenv.Must(t, err)
	if diff := cmp.Diff(m.Values, held); diff != "" {
		t.Error(diff)
	}
}

func TestNFDLeavesSomeoneElsesFile(t *testing.T) {
	const theirs = "example.com/fast=true\n"
	path := testenv.Write(t, filepath.Join(t.TempDir(), "theirs"), theirs)
	nfd := newNFD(block{Path: path, LabelDomain: "whorl.node"})
	held, err := nfd.Held(t.Context())
	if err != nil || len(held) > 0 {
		t.Fatalf("held = %v, %v", held, err)
	}
	err = nfd.Write(t.Context(), held, map[string]string{"whorl.node/a": "1"})
	if err == nil || !strings.Contains(err.Error(), "whorl did not write this file") || testenv.Read(t, path) != theirs {
		t.Errorf("write = %v, leaving %q", err, testenv.Read(t, path))
	}
}

func TestNFDWritesNothingThatNFDIgnores(t *testing.T) {
	for _, c := range []struct{ file, domain, want string }{
		{".whorl", "whorl.node", "starts with a dot"},
		{"whorl", "kubernetes.io", "set label_domain"},
		{"whorl", "node.kubernetes.io", "set label_domain"},
		{"whorl", "feature.node.kubernetes.io", "<nil>"},
		{"whorl", "whorl.profile.node.kubernetes.io", "<nil>"},
		{"whorl", "not-kubernetes.io", "<nil>"},
	} {
		nfd := newNFD(block{Path: filepath.Join(t.TempDir(), c.file), LabelDomain: c.domain})
		if err := nfd.Write(t.Context(), nil, map[string]string{nfd.Name("a"): "1"}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
