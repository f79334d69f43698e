package kmsg

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestParse(t *testing.T) {
	for line, want := range map[string]Record{
		"3,812,5140900,-;NVRM: Xid; more":  {Seq: 812, Time: 5140900 * time.Microsecond, Text: "NVRM: Xid; more"},
		"12,1,2,c,caller=T1;from root":     {Seq: 1, Time: 2 * time.Microsecond, Text: "from root"},
		`6,0,0,-;a\x0ab \x5cx41 \xc3\xa9`:  {Text: "a\nb \\x41 é"},
		`6,0,0,-;\xff \xzz \x4`:            {Text: "\uFFFD \\xzz \\x4"},
		"<3>a line as it would be written": {Bare: true, Text: "a line as it would be written"},
		"1,2,x;no header":                  {Bare: true, Text: "1,2,x;no header"},
		" SUBSYSTEM=pci":                   {},
		"":                                 {},
	} {
		if got, ok := parse(line); got != want || ok != (want != Record{}) {
			t.Errorf("parse(%q) = %+v, %t; want %+v", line, got, ok, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`3,812,5140900,-;NVRM: a\x0ab`)
	f.Add("<3>\xff\\x")
	f.Add("0,18446744073709551615,18446744073709551615;")
	f.Fuzz(func(t *testing.T, text string) {
		if record, _ := parse(text); !utf8.ValidString(record.Text) || record.Time < 0 {
			t.Errorf("got %+v", record)
		}
		// Any text comes back from the form that the kernel gives it.
		line := []byte("6,7,8,-;")
		for _, b := range []byte(text) {
			if b < ' ' || b >= 127 || b == '\\' {
				line = fmt.Appendf(line, `\x%02x`, b)
			} else {
				line = append(line, b)
			}
		}
		if got, _ := parse(string(line)); got != (Record{Seq: 7, Time: 8 * time.Microsecond, Text: strings.ToValidUTF8(text, "\uFFFD")}) {
			t.Errorf("parse(%q) = %+v", line, got)
		}
	})
}
