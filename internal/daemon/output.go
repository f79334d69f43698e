package daemon

import (
	"bufio"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/subprocess"
)

const (
	maxLine = 4 << 10
	// A child may log windowLines in each outputWindow.
	windowLines  = 1000
	outputWindow = 10 * time.Second
	// pipeGrace bounds the wait for a pipe held by a process that left the group.
	pipeGrace = 250 * time.Millisecond
)

// output takes what a child prints to the log, and never makes the child wait.
type output struct {
	reader, writer *os.File
	last           chan string
}

func newOutput(log hclog.Logger) (*output, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{reader, writer, make(chan string, 1)}
	go func() { o.last <- o.copyTo(log) }()
	return o, nil
}

// close returns the last line.
func (o *output) close() string {
	_ = o.writer.Close()
	_ = o.reader.SetReadDeadline(time.Now().Add(pipeGrace))
	defer o.reader.Close()
	return <-o.last
}

func (o *output) copyTo(log hclog.Logger) string {
	var last []byte
	var windowEnd time.Time
	var count int
	for lines, inLongLine := bufio.NewReaderSize(o.reader, maxLine), false; ; {
		line, cut, err := lines.ReadLine()
		if err != nil {
			return subprocess.Tail(last)
		}
		skip := inLongLine || len(line) == 0
		if inLongLine = cut; skip {
			continue
		}
		if last = append(last[:0], line...); cut {
			last = append(last, "..."...)
		}
		if now := time.Now(); now.After(windowEnd) {
			windowEnd, count = now.Add(outputWindow), 0
		}
		if count++; count <= windowLines {
			log.Info("output", "line", string(last))
		} else if count == windowLines+1 {
			log.Warn("too much output; dropping lines", "for", time.Until(windowEnd).Round(time.Second))
		}
	}
}
