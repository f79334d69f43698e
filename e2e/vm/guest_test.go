//go:build vm

package vm

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/whorl-agent/whorl/e2e/internal/drive"
	"github.com/whorl-agent/whorl/internal/testenv"
)

// Both only matter when a test fails. Emulation on a busy machine is many times slower than on an idle one.
const (
	bootTimeout    = 10 * time.Minute
	commandTimeout = 3 * time.Minute
)

// machine is what QEMU is to emulate.
type machine struct {
	arch, qemu, console string
	// devices are QEMU's arguments. $DISK stands for an empty disk of 64 MiB.
	devices string
}

// guest is a running machine, with two agents in it.
type guest struct {
	shell, qmp connection
}

// connection carries lines to and from QEMU.
type connection struct {
	net.Conn
	lines *bufio.Reader
}

// boot returns once the guest's agents are ready. The guest ends with the test.
func boot(t *testing.T, m machine) *guest {
	qemu := testenv.Program(t, m.qemu)
	kernel, initramfs := buildImage(t, m.arch)
	disk := filepath.Join(t.TempDir(), "disk")
	testenv.Write(t, disk, "")
	testenv.Must(t, os.Truncate(disk, 64<<20))

	// no_timer_check keeps the kernel from giving up on a timer that a busy host delays.
	cmd := exec.Command(qemu, "-kernel", kernel, "-initrd", initramfs,
		"-append", "console="+m.console+" quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check")
	for arg := range strings.FieldsSeq(`-accel tcg,thread=single -nodefaults -display none -no-reboot -nic none -serial stdio
		-chardev socket,id=shell,fd=3 -device virtio-serial-pci -device virtserialport,chardev=shell
		-chardev socket,id=qmp,fd=4 -mon qmp,mode=control ` + m.devices) {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "$DISK", disk))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	g := &guest{shell: connect(t, cmd), qmp: connect(t, cmd)}
	var console drive.Output
	start := time.Now()
	drive.Start(t, cmd, &console, &console)
	for _, file := range cmd.ExtraFiles {
		testenv.Must(t, file.Close()) // so that a read ends when QEMU does
	}

	g.execute(t, `{"execute": "qmp_capabilities"}`)
	// QEMU drops what is sent to a port that the guest has not opened.
	testenv.Must(t, g.shell.SetDeadline(time.Now().Add(bootTimeout)))
	g.shell.readLine(t, "the guest's start")
	for _, a := range []agent{watching, reference} {
		g.run(t, fmt.Sprintf(`await 'request %s GET /v1/health | grep " 200 OK"'`, a))
	}
	t.Logf("Linux %s and the agents started in %s", g.run(t, "uname -rm"), time.Since(start).Round(time.Second))
	return g
}

// connect gives cmd one end of a new socket pair as its next descriptor.
func connect(t *testing.T, cmd *exec.Cmd) connection {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	testenv.Must(t, err)
	cmd.ExtraFiles = append(cmd.ExtraFiles, os.NewFile(uintptr(pair[0]), "qemu"))
	ours := os.NewFile(uintptr(pair[1]), "test")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	testenv.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return connection{conn, bufio.NewReader(conn)}
}

func (c connection) writeLine(t *testing.T, line string) {
	t.Helper()
	testenv.Must(t, c.SetDeadline(time.Now().Add(commandTimeout)))
	_, err := fmt.Fprintln(c, line)
	testenv.Must(t, err)
}

func (c connection) readLine(t *testing.T, awaited string) string {
	t.Helper()
	line, err := c.lines.ReadString('\n')
	if err != nil {
		t.Fatalf("waiting for %s: %v", awaited, err)
	}
	return line
}

// run runs shell commands in the guest, which must all succeed, and returns their output.
func (g *guest) run(t *testing.T, commands string) string {
	t.Helper()
	g.shell.writeLine(t, strings.ReplaceAll(commands, "\n", ";"))
	var output strings.Builder
	for {
		line := g.shell.readLine(t, commands)
		switch {
		case line == "exit status 0\n":
			return strings.TrimSpace(output.String())
		case strings.HasPrefix(line, "exit status "):
			t.Fatalf("%s: %s%s", commands, line, &output)
		}
		output.WriteString(line)
	}
}

// monitor runs a command of QEMU's monitor. Those that the steps use print only errors.
func (g *guest) monitor(t *testing.T, command string) {
	t.Helper()
	request := fmt.Sprintf(`{"execute": "human-monitor-command", "arguments": {"command-line": %q}}`, command)
	if output := g.execute(t, request); output != `""` {
		t.Fatalf("%s: %s", command, output)
	}
}

// execute sends a QMP command, and returns its result as JSON.
func (g *guest) execute(t *testing.T, request string) string {
	t.Helper()
	g.qmp.writeLine(t, request)
	for { // past the greeting and events
		var reply struct{ Return, Error json.RawMessage }
		testenv.Must(t, json.Unmarshal([]byte(g.qmp.readLine(t, request)), &reply))
		if reply.Error != nil {
			t.Fatalf("%s: %s", request, reply.Error)
		}
		if reply.Return != nil {
			return string(reply.Return)
		}
	}
}
