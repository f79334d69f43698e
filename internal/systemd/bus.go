// Package systemd connects to systemd, and says when one unit may have changed.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	sddbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	systemdName      = "org.freedesktop.systemd1"
	systemdPath      = "/org/freedesktop/systemd1"
	managerInterface = systemdName + ".Manager"
	busInterface     = "org.freedesktop.DBus"
	privateSocket    = "run/systemd/private"
	busSocket        = "run/dbus/system_bus_socket"

	// CallTimeout outlasts a daemon-reload, during which systemd answers no calls.
	CallTimeout = 25 * time.Second
)

// ErrUnreachable is wrapped by the error of [Connect].
var ErrUnreachable = errors.New("cannot reach systemd")

// Bus is a connection to systemd on behalf of one unit.
type Bus struct {
	*sddbus.Conn
	Signals    *dbus.Conn      // the one of its two sockets that is subscribed
	Alive      context.Context // ends when either of its two sockets is lost
	Disconnect context.CancelFunc
	ID         string        // the name under which the unit is watched
	Changed    chan struct{} // the unit may have changed
}

// Connect uses the system bus of the machine under root or, for the superuser, systemd's
// own socket, which is there before the bus is. The connection lasts until ctx ends.
func Connect(ctx context.Context, root, unit string) (*Bus, error) {
	b, err := open(ctx, root, unit, false)
	if err != nil && os.Geteuid() == 0 {
		b, err = open(ctx, root, unit, true)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return b, nil
}

func open(ctx context.Context, root, unit string, private bool) (*Bus, error) {
	b := &Bus{Changed: make(chan struct{}, 1)}
	b.Alive, b.Disconnect = context.WithCancel(ctx)
	defer time.AfterFunc(CallTimeout, b.Disconnect).Stop()

	// The library's own subscription reads every unit that changes, drops updates
	// and hides a lost socket, so signals are taken from the socket itself.
	var last *dbus.Conn
	var err error
	b.Conn, err = sddbus.NewConnection(func() (conn *dbus.Conn, err error) {
		if last, err = dial(b.Alive, root, private); err == nil {
			context.AfterFunc(last.Context(), b.Disconnect)
		}
		return last, err
	})
	if err == nil {
		err = b.subscribe(last, unit, private)
	}
	if err != nil {
		b.Disconnect()
		return nil, err
	}
	return b, nil
}

func dial(ctx context.Context, root string, private bool) (*dbus.Conn, error) {
	auth := dbus.AuthExternal(strconv.Itoa(os.Getuid()))
	address := func(socket string) string {
		return "unix:path=" + dbus.EscapeBusAddressValue(filepath.Join(root, socket))
	}
	switch {
	case private:
	case filepath.Clean(root) == "/":
		return dbus.ConnectSystemBus(dbus.WithContext(ctx), dbus.WithAuth(auth))
	default:
		return dbus.Connect(address(busSocket), dbus.WithContext(ctx), dbus.WithAuth(auth))
	}
	conn, err := dbus.Dial(address(privateSocket), dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth([]dbus.Auth{auth})
	}
	if err != nil {
		return nil, err
	}
	// A first call that arrives along with the end of the handshake may not be read by systemd until
	// another call follows it.
	pingTimeout := retry.Backoff{First: 20 * time.Millisecond, Max: CallTimeout}
	return conn, retry.Do(conn.Context(), retry.Backoff{}, func() error {
		ctx, cancel := context.WithTimeout(ctx, pingTimeout.Next())
		defer cancel()
		err := conn.Object(systemdName, systemdPath).CallWithContext(ctx, busInterface+".Peer.Ping", 0).Err
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return retry.Permanent(err)
		}
		return err
	})
}

// subscribe leaves out UnitNew and UnitRemoved: reading an idle unit causes both.
func (b *Bus) subscribe(conn *dbus.Conn, unit string, private bool) error {
	// An alias signals under the unit's real name.
	if id, err := b.GetUnitPropertyContext(b.Alive, unit, "Id"); err == nil {
		if name, ok := id.Value.Value().(string); ok {
			unit = name
		}
	}
	b.ID, b.Signals = unit, conn
	path := b.Path()
	signals := make(chan *dbus.Signal, 64)
	conn.Signal(signals)
	go func() {
		for signal := range signals {
			if signal.Name == busInterface+".NameOwnerChanged" {
				b.Disconnect() // the bus outlives a daemon-reexec, but signals are lost in it
			} else if signal.Path == path || signal.Name == managerInterface+".Reloading" || signal.Name == managerInterface+".UnitFilesChanged" {
				select {
				case b.Changed <- struct{}{}:
				default:
				}
			}
		}
	}()
	// The private socket does not support match rules, and sends everything.
	if !private {
		if err := errors.Join(
			conn.AddMatchSignal(dbus.WithMatchObjectPath(path)),
			conn.AddMatchSignal(dbus.WithMatchInterface(busInterface), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, systemdName)),
			conn.AddMatchSignal(dbus.WithMatchInterface(managerInterface), dbus.WithMatchMember("Reloading")),
			conn.AddMatchSignal(dbus.WithMatchInterface(managerInterface), dbus.WithMatchMember("UnitFilesChanged")),
		); err != nil {
			return err
		}
	}
	return conn.Object(systemdName, systemdPath).CallWithContext(b.Alive, managerInterface+".Subscribe", 0).Err
}

// Path is the unit's object path.
func (b *Bus) Path() dbus.ObjectPath {
	return dbus.ObjectPath(systemdPath + "/unit/" + sddbus.PathBusEscape(b.ID))
}

// Lost reports whether a call failed because systemd went away, rather than because systemd refused it.
func (b *Bus) Lost(err error) bool {
	if refusal, ok := errors.AsType[dbus.Error](err); ok {
		switch strings.TrimPrefix(refusal.Name, busInterface+".Error.") {
		case "NoReply", "ServiceUnknown", "NameHasNoOwner":
			b.Disconnect()
		}
	}
	return b.Alive.Err() != nil || !b.Connected()
}
