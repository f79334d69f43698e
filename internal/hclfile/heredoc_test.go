package hclfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestABadHeredocOpeningNamesItsCause(t *testing.T) {
	for opening, want := range map[string]string{
		"<<END ":         "a space or tab follows",
		"<<-END\t":       "a space or tab follows",
		"<<END \r":       "a space or tab follows",
		"<<END\u00a0":    "a space or tab follows",
		"[<<END ":        "a space or tab follows",
		"<<END # s3cret": "text follows",
		"<<END s3cret":   "text follows",
		"<< END":         "a space stands before",
		"<<- END":        "a space stands before",
		`<<"END"`:        "a heredoc's marker is in quotes",
		"<<'END'":        "a heredoc's marker is in quotes",
		"<<1END":         "a heredoc's marker does not start with a letter",
		"<<":             "a heredoc has no marker",
	} {
		var report Report
		report.Parse("f", []byte("\nrun = "+opening+"\necho\nEND\n"))
		if got := fmt.Sprint(report.Err()); !strings.HasPrefix(got, "f:2: "+want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q: got %s, want %s", opening, got, want)
		}
	}
}
