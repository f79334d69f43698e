package kmsg

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// maxRecord is the kernel's limit on one record, with its header. A longer line is cut.
const maxRecord = 8 << 10

// Record is one message of the kernel log.
type Record struct {
	// Seq and Time, which counts from boot, identify a record within one boot.
	Seq  uint64
	Time time.Duration
	// Text has its \xNN escapes decoded, so it may hold newlines. It is valid UTF-8.
	Text string
	// Bare is set for a line with no header, which only a FIFO or a file can hold. It has
	// neither Seq nor Time.
	Bare bool
	// Old is set if the record was already in the log when the subscriber began to read it.
	Old bool
}

// parse reads a line of the form "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS[,more];TEXT". It
// reports false for an empty line, and for the " KEY=value" lines that follow a record.
func parse(line string) (Record, bool) {
	if line == "" || line[0] == ' ' {
		return Record{}, false
	}
	header, text, hasHeader := strings.Cut(line, ";")
	priority, rest, _ := strings.Cut(header, ",")
	sequence, rest, _ := strings.Cut(rest, ",")
	microseconds, _, _ := strings.Cut(rest, ",")
	if hasHeader {
		_, priorityErr := strconv.ParseUint(priority, 10, 32)
		seq, seqErr := strconv.ParseUint(sequence, 10, 64)
		micros, timeErr := strconv.ParseUint(microseconds, 10, 64)
		if priorityErr == nil && seqErr == nil && timeErr == nil {
			return Record{Seq: seq, Time: time.Duration(min(micros, math.MaxInt64/1000)) * time.Microsecond, Text: unescape(text)}, true
		}
	}
	return Record{Bare: true, Text: unescape(withoutPriority(line))}, true
}

// withoutPriority drops the "<3>" with which a writer of the real log sets a line's level.
func withoutPriority(line string) string {
	if digits, text, found := strings.Cut(line, ">"); found && len(digits) > 1 && digits[0] == '<' && strings.Trim(digits[1:], "0123456789") == "" {
		return text
	}
	return line
}

func unescape(text string) string {
	var decoded []byte
	for {
		before, after, found := strings.Cut(text, `\x`)
		if !found || len(after) < 2 {
			break
		}
		decoded = append(decoded, before...)
		if b, err := strconv.ParseUint(after[:2], 16, 8); err == nil {
			decoded, text = append(decoded, byte(b)), after[2:]
		} else {
			decoded, text = append(decoded, `\x`...), after
		}
	}
	if decoded != nil {
		text = string(decoded) + text
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
