package dra

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

func FuzzInfoAgreesWithKubernetes(f *testing.F) {
	f.Add([]byte("\x0a\x09DRAPlugin\x12\x01a\x1a\x02/s\x22\x02v1\x22\x00"))
	f.Add([]byte("\x08\x01\x12\x01a\x12\x01b\x2b\x12\x01c\x2c"))
	f.Add([]byte("\x0a\xff\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, message []byte) {
		got := parseInfo(message)
		var want registration.PluginInfo
		if proto.Unmarshal(message, &want) != nil {
			return
		}
		if got.kind != want.GetType() || got.name != want.GetName() || got.endpoint != want.GetEndpoint() ||
			!slices.Equal(got.versions, want.GetSupportedVersions()) {
			t.Fatalf("got %q, want %v", got, &want)
		}
	})
}
