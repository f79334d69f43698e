package kmsg

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/whorl-agent/whorl/internal/files"
)

const (
	// batchSize is the usual capacity of a pipe, so one batch empties a FIFO.
	batchSize = 64 << 10
	// maxBacklog is how far back a new subscriber reads in the device or a file.
	maxBacklog = 64 << 20
	// maxKept is how much of a FIFO's past is kept for a new subscriber.
	maxKept = 1 << 20
	// keptOverhead is about what a kept record costs beside its text.
	keptOverhead = 64
)

var errOtherFile = errors.New("it is not the kernel's log device, a FIFO or a plain file")

// deliverFunc takes a record, and a position that rises through one opening of the log.
type deliverFunc func(position uint64, record Record)

// logFile is the open log.
type logFile struct {
	path      string
	opened    unix.Stat_t
	fd        int
	file      *os.File // owns fd
	inotifyFD int
	inotify   *os.File      // owns inotifyFD; nil unless the log is a plain file
	readable  chan struct{} // signalled when there may be more to read

	buffer  []byte
	line    []byte // the start of a line whose end has not come yet
	offset  uint64 // how many bytes have been read
	kept    []keptRecord
	keptSum int
}

type keptRecord struct {
	position uint64
	record   Record
}

func openLogFile(path string) (*logFile, error) {
	f := &logFile{path: path, readable: make(chan struct{}, 1), buffer: make([]byte, maxRecord)}
	if err := f.open(); err != nil {
		f.close()
		return nil, explain(path, err)
	}
	return f, nil
}

func (f *logFile) open() (err error) {
	// Check the type before opening, because some containers link dev/kmsg to the console.
	if err := unix.Stat(f.path, &f.opened); err != nil {
		return err
	}
	if !f.is(unix.S_IFIFO) && !f.is(unix.S_IFREG) && (!f.is(unix.S_IFCHR) || f.opened.Rdev != unix.Mkdev(1, 11)) {
		return errOtherFile
	}
	if f.fd, err = unix.Open(f.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	f.file = os.NewFile(uintptr(f.fd), f.path)
	if !f.is(unix.S_IFREG) {
		return onInput(f.file, f.readable)
	}

	// A plain file is always readable, so only inotify can say when it has grown.
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("inotify: %w", err)
	}
	f.inotifyFD, f.inotify = fd, os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, f.path, unix.IN_MODIFY); err != nil {
		return fmt.Errorf("inotify: %w", err)
	}
	return onInput(f.inotify, f.readable)
}

// onInput signals whenever input arrives, until the file is closed. Go's poller is
// edge-triggered, so a FIFO with no writer, which is always at its end, costs nothing.
func onInput(file *os.File, readable chan<- struct{}) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	go func() {
		_ = conn.Read(func(uintptr) bool {
			signal(readable)
			return false
		})
	}()
	return nil
}

func explain(path string, err error) error {
	remedy := "give whorl the host's /dev/kmsg there"
	switch {
	case errors.Is(err, fs.ErrPermission):
		remedy = "run whorl as root or with CAP_SYSLOG, and in Kubernetes set the chart's kernelLog.enabled"
	case errors.Is(err, fs.ErrNotExist):
		remedy += ", as the chart's kernelLog.enabled does"
	case files.Exhausted(err):
		remedy = "raise whorl's limits"
	}
	return fmt.Errorf("cannot read the kernel log: %s: %w; %s", path, err, remedy)
}

func (f *logFile) is(kind uint32) bool { return f.opened.Mode&unix.S_IFMT == kind }

func (f *logFile) close() {
	// Close accepts a nil file.
	_, _ = f.file.Close(), f.inotify.Close()
}

// replaced reports whether the path leads to another file now, or to none.
func (f *logFile) replaced() bool {
	var now unix.Stat_t
	return unix.Stat(f.path, &now) != nil || now.Dev != f.opened.Dev || now.Ino != f.opened.Ino
}

func (f *logFile) truncated() bool {
	var now unix.Stat_t
	return f.is(unix.S_IFREG) && unix.Fstat(f.fd, &now) == nil && uint64(now.Size) < f.offset
}

// readBacklog delivers all that the log still holds.
func (f *logFile) readBacklog(deliver deliverFunc) error {
	if f.is(unix.S_IFIFO) {
		for _, kept := range f.kept {
			deliver(kept.position, kept.record)
		}
		return f.read(maxKept, deliver)
	}
	var start int64
	if f.is(unix.S_IFREG) {
		size, err := unix.Seek(f.fd, 0, io.SeekEnd)
		if err != nil {
			return err
		}
		start = max(0, size-maxBacklog)
	}
	if _, err := unix.Seek(f.fd, start, io.SeekStart); err != nil {
		return err
	}
	f.offset, f.line = uint64(start), nil
	return f.read(maxBacklog, deliver)
}

func (f *logFile) readBatch(deliver deliverFunc) error { return f.read(batchSize, deliver) }

// read delivers records until there are no more, or it has read limit bytes.
func (f *logFile) read(limit int, deliver deliverFunc) error {
	if f.inotify != nil {
		// Writes to one file collapse into one event, and the next is announced only after this.
		_, _ = unix.Read(f.inotifyFD, f.buffer)
	}
	for limit > 0 {
		n, err := unix.Read(f.fd, f.buffer)
		switch {
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.EPIPE): // EPIPE: the kernel has overwritten unread records
			continue
		case errors.Is(err, unix.EAGAIN), err == nil && n == 0:
			return nil
		case err != nil:
			return err
		}
		f.split(f.buffer[:n], deliver)
		limit -= n
	}
	signal(f.readable)
	return nil
}

// split delivers each line that ends in data.
func (f *logFile) split(data []byte, deliver deliverFunc) {
	for part := range bytes.Lines(data) {
		f.offset += uint64(len(part))
		part, ended := bytes.CutSuffix(part, []byte("\n"))
		f.line = append(f.line, part[:min(len(part), maxRecord-len(f.line))]...)
		if !ended {
			return
		}
		record, ok := parse(string(f.line))
		f.line = f.line[:0]
		switch {
		case !ok:
		case f.is(unix.S_IFCHR): // its offsets shift as old records are overwritten
			deliver(record.Seq+1, record)
		case f.is(unix.S_IFIFO):
			f.keep(record)
			fallthrough
		default:
			deliver(f.offset, record)
		}
	}
}

func (f *logFile) keep(record Record) {
	record.Text = strings.Clone(record.Text) // without its header, which is not counted
	f.kept, f.keptSum = append(f.kept, keptRecord{f.offset, record}), f.keptSum+len(record.Text)+keptOverhead
	for f.keptSum > maxKept {
		f.keptSum -= len(f.kept[0].record.Text) + keptOverhead
		f.kept[0], f.kept = keptRecord{}, f.kept[1:]
	}
}
