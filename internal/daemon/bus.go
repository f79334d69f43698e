package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	systemdName      = "org.freedesktop.systemd1"
	systemdPath      = "/org/freedesktop/systemd1"
	managerInterface = systemdName + ".Manager"
	busInterface     = "org.freedesktop.DBus"
	privateSocket    = "unix:path=/run/systemd/private"

	// callTimeout outlasts a daemon-reload, during which systemd answers no calls.
	callTimeout = 25 * time.Second
)

// bus is a connection to systemd on behalf of one unit.
type bus struct {
	*systemd.Conn
	signals    *dbus.Conn      // the one of its two sockets that is subscribed
	alive      context.Context // ends when either of its two sockets is lost
	disconnect context.CancelFunc
	id         string        // the name under which the unit is watched
	changed    chan struct{} // the unit may have changed
}

// connect uses the system bus, or for root systemd's own socket, which is there
// before the bus is.
func connect(ctx context.Context, unit string) (*bus, error) {
	b, err := open(ctx, unit, false)
	if err != nil && os.Geteuid() == 0 {
		b, err = open(ctx, unit, true)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoSystemd, err)
	}
	return b, nil
}

func open(ctx context.Context, unit string, private bool) (*bus, error) {
	b := &bus{changed: make(chan struct{}, 1)}
	b.alive, b.disconnect = context.WithCancel(ctx)
	defer time.AfterFunc(callTimeout, b.disconnect).Stop()

	// The library's own subscription reads every unit that changes, drops updates
	// and hides a lost socket, so signals are taken from the socket itself.
	var last *dbus.Conn
	var err error
	b.Conn, err = systemd.NewConnection(func() (conn *dbus.Conn, err error) {
		if last, err = dial(b.alive, private); err == nil {
			context.AfterFunc(last.Context(), b.disconnect)
		}
		return last, err
	})
	if err == nil {
		err = b.subscribe(last, unit, private)
	}
	if err != nil {
		b.disconnect()
		return nil, err
	}
	return b, nil
}

func dial(ctx context.Context, private bool) (*dbus.Conn, error) {
	auth := dbus.AuthExternal(strconv.Itoa(os.Getuid()))
	if !private {
		return dbus.ConnectSystemBus(dbus.WithContext(ctx), dbus.WithAuth(auth))
	}
	conn, err := dbus.Dial(privateSocket, dbus.WithContext(ctx))
	if err == nil {
		err = conn.Auth([]dbus.Auth{auth})
	}
	if err != nil {
		return nil, err
	}
	// A first call that arrives along with the end of the handshake may not be read by systemd until
	// another call follows it.
	pingTimeout := retry.Backoff{First: 20 * time.Millisecond, Max: callTimeout}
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
func (b *bus) subscribe(conn *dbus.Conn, unit string, private bool) error {
	// An alias signals under the unit's real name.
	if id, err := b.GetUnitPropertyContext(b.alive, unit, "Id"); err == nil {
		if name, ok := id.Value.Value().(string); ok {
			unit = name
		}
	}
	b.id, b.signals = unit, conn
	path := b.path()
	signals := make(chan *dbus.Signal, 64)
	conn.Signal(signals)
	go func() {
		for signal := range signals {
			if signal.Name == busInterface+".NameOwnerChanged" {
				b.disconnect() // the bus outlives a daemon-reexec, but signals are lost in it
			} else if signal.Path == path || signal.Name == managerInterface+".Reloading" || signal.Name == managerInterface+".UnitFilesChanged" {
				trySend(b.changed)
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
	return conn.Object(systemdName, systemdPath).CallWithContext(b.alive, managerInterface+".Subscribe", 0).Err
}

func (b *bus) path() dbus.ObjectPath {
	return dbus.ObjectPath(systemdPath + "/unit/" + systemd.PathBusEscape(b.id))
}

// lost reports whether a call failed because systemd went away, rather than because systemd refused it.
func (b *bus) lost(err error) bool {
	if refusal, ok := errors.AsType[dbus.Error](err); ok {
		switch strings.TrimPrefix(refusal.Name, busInterface+".Error.") {
		case "NoReply", "ServiceUnknown", "NameHasNoOwner":
			b.disconnect()
		}
	}
	return b.alive.Err() != nil || !b.Connected()
}

// trySend sends on a channel with a buffer of one, unless it is full.
func trySend(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
