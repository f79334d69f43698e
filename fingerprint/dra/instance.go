package dra

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/whorl-agent/whorl/internal/printable"
)

// instance is what one registration socket turned out to be.
type instance struct {
	socket    string
	answered  bool // to GetInfo
	otherType bool // a CSI or device plugin
	driver    string
	err       error
}

// leftover reports whether the socket's process is gone.
func (i instance) leftover() bool { return !i.answered && errors.Is(i.err, errDead) }

// summary leaves out the driver's own words, which may differ on every call.
func (i instance) summary() string {
	if refusal, ok := errors.AsType[*callError](i.err); ok {
		return printable.Line(refusal.summary)
	}
	return printable.Line(i.err.Error())
}

func (k kubelet) examine(ctx context.Context, socket string) instance {
	i := instance{socket: socket}
	reply, err := k.call(ctx, socket, "/pluginregistration.Registration/GetInfo")
	if err != nil {
		i.err = err
		return i
	}
	info := parseInfo(reply)
	i.answered = true
	switch {
	case info.kind != "DRAPlugin":
		i.otherType = true
	case !validName(info.name):
		i.err = fmt.Errorf("%s: %.64q is not a DRA driver's name", socket, info.name)
	default:
		i.driver, i.err = info.name, k.prepareNothing(ctx, socket, info)
	}
	return i
}

func (k kubelet) prepareNothing(ctx context.Context, socket string, info pluginInfo) error {
	service := socket // what an empty endpoint stands for
	if filepath.IsAbs(info.endpoint) {
		service = k.locate(info.endpoint)
	} else if info.endpoint != "" {
		return fmt.Errorf("%s: the endpoint %.64q is not an absolute path", socket, info.endpoint)
	}
	for _, api := range []string{"v1.DRAPlugin", "v1beta1.DRAPlugin"} {
		if slices.Contains(info.versions, api) {
			_, err := k.call(ctx, service, "/k8s.io.kubelet.pkg.apis.dra."+api+"/NodePrepareResources")
			return err
		}
	}
	return fmt.Errorf("%s: offers neither v1.DRAPlugin nor v1beta1.DRAPlugin", socket)
}

// pluginInfo is GetInfo's reply. Kubernetes' generated types are not worth their
// size for four strings.
type pluginInfo struct {
	kind, name, endpoint string
	versions             []string
}

func parseInfo(message []byte) (info pluginInfo) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 { // the end, since gRPC has refused a malformed message
			return info
		}
		field := message[:size]
		if message = message[size:]; kind != protowire.BytesType {
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(field)
		switch text, _ := protowire.ConsumeString(field[tagSize:]); number {
		case 1:
			info.kind = text
		case 2:
			info.name = text
		case 3:
			info.endpoint = text
		case 4:
			info.versions = append(info.versions, text)
		}
	}
}
