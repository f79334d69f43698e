package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSamplesGiveMeanMedianAndP99(t *testing.T) {
	var s samples
	for value := 200; value > 0; value-- {
		s = append(s, float64(value)/100)
	}
	s[0] = 101
	if got, want := s.String(), "1.50 / 1.00 / 1.98"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestComparisonsAreJudgedOnMeans(t *testing.T) {
	var out strings.Builder
	r := report{out: &out}
	r.compare("fast", comparison{samples{2}, samples{60}}, 15)
	r.compare("one outlier", comparison{samples{1, 1, 13}, samples{60}}, 15)
	r.compare("alone", comparison{whorl: samples{0.25}}, 5)
	r.printSummary()
	want := `| fast | 2.00 | 60.0 | 30.0× | over 15× | met |
| one outlier | 5.00 / 1.00 / 13.0 | 60.0 | 12.0× | over 15× | **MISSED** |
| alone | 0.250 | - | - | over 5× | not judged |

Targets: 1 met, 1 missed (one outlier), 1 not judged because Nomad is missing.
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestChooseSections(t *testing.T) {
	chosen, err := choose("stop, reload")
	if err != nil || len(chosen) != 2 || chosen[0].name != "stop" || chosen[1].name != "reload" {
		t.Errorf("got %v, %v", chosen, err)
	}
	if _, err := choose("reload,idel"); err == nil || !strings.Contains(err.Error(), `"idel"; choose from reload, watch`) {
		t.Errorf("got %v", err)
	}
}

func TestLogTapFindsTextSplitAcrossWrites(t *testing.T) {
	var log logTap
	arrived := log.expect("name=new0001")
	_, _ = log.Write([]byte(strings.Repeat("x", 5000) + "name=new"))
	if len(arrived) != 0 {
		t.Fatal("half of the text counted")
	}
	_, _ = log.Write([]byte("0001\n"))
	if len(arrived) != 1 {
		t.Fatal("the text was not seen")
	}
}

func TestRatiosAreJudgedOnMedians(t *testing.T) {
	var out strings.Builder
	b := bench{report: report{out: &out}}
	b.row(b.releaseCells("one outlier", samples{1, 1, 100}, samples{4}, 0.25)...)
	b.row(b.releaseCells("slow", samples{1.1}, samples{4}, 0.25)...)
	b.row(b.releaseCells("alone", samples{1}, nil, 1)...)
	b.printSummary()
	want := `| one outlier | 34.0 / 1.00 / 100 | 4.00 | 0.250× | at most 0.25× | met |
| slow | 1.10 | 4.00 | 0.275× | at most 0.25× | **MISSED** |
| alone | 1.00 | - | - | at most 1× | not judged |

Targets: 1 met, 1 missed (slow, against 8cceb0d), 1 not judged because 8cceb0d is missing.
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
