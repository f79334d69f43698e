package hclfile

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/files"
)

func TestHugeFilesAreRefusedInBoundedMemory(t *testing.T) {
	const tooLong, tooMany = "runs on for more than 256 KiB", "more than 200000 words, signs and lines"
	for name, test := range map[string]struct{ before, repeated, after, want string }{
		"heredoc":       {"a = <<EOF\n", "\n", "EOF\n", tooLong},
		"word":          {"a = ", "1-", "1", tooLong},
		"JSON string":   {`{"a": "${`, "x", `"}`, tooLong},
		"open comments": {"", "/* ", "*/", tooLong},
		"blank lines":   {"a = 1", "\n", "", tooMany},
		"list":          {"a = [", "1,", "]", tooMany},
		"settings":      {"", "a=1\n", "", tooMany},
		"after JSON":    {"{}", "\n", "", tooMany},
	} {
		text := test.before + strings.Repeat(test.repeated, (files.MaxSize-20)/len(test.repeated)) + test.after
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := flat(text)
		runtime.ReadMemStats(&after)
		if len(got) > 0 || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s: got %d settings, %v; want %s", name, len(got), err, test.want)
		}
		// All that was ever allocated, which is several times the peak.
		if mib := (after.TotalAlloc - before.TotalAlloc) >> 20; mib > 500 {
			t.Errorf("%s: allocated %d MiB", name, mib)
		}
	}
}

func TestLargeFilesWithinTheLimitsAreRead(t *testing.T) {
	long, key := strings.Repeat("/*", maxWindow/2-maxKey), strings.Repeat("k", maxKey)
	got, err := flat(key + `="` + long + `"` + strings.Repeat("\n", maxTokens-10) + "b = 1")
	if err != nil || got[key] != long || got["b"] != "1" {
		t.Errorf("got %d bytes, b = %q, %v", len(got[key]), got["b"], err)
	}
}

func TestKeyLimitCountsEnclosingBlocks(t *testing.T) {
	_, err := flat(strings.Repeat("k", maxKey-1) + " {\n a = 1 }")
	if want := "f:2: a key is longer than 512 bytes; shorten it"; fmt.Sprint(err) != want {
		t.Errorf("got %v; want %s", err, want)
	}
}

func TestAReportIsBounded(t *testing.T) {
	var report Report
	top := report.Parse("f", []byte(strings.Repeat("a = 1\n", 2*maxProblems)))
	top.DecodeOr(nil, func(v Value) { v.Warnf("odd") })
	for range 2 { // the second time, the report is full already
		if top.Decode(nil) {
			t.Error("a block with errors was called free of them")
		}
	}
	for _, lines := range [][]string{strings.Split(report.Err().Error(), "\n"), report.Warnings()} {
		if last := lines[len(lines)-1]; len(lines) != maxProblems+1 || !strings.HasPrefix(last, "there are more than 1000") {
			t.Errorf("got %d lines, ending in %q", len(lines), last)
		}
	}
}
