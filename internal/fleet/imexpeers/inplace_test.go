package imexpeers

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestLinesThatAreAppendedDuringAWriteStay(t *testing.T) {
	path := testenv.Write(t, filepath.Join(t.TempDir(), "hosts"), "127.0.0.1 localhost\n\n")
	var want strings.Builder
	want.WriteString(testenv.Read(t, path))
	other, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	testenv.Must(t, err)
	defer other.Close()

	random, lines := rand.New(rand.NewPCG(1, 2)), 0
	for round := range 150 {
		// The block grows on the whole, so that many writes have to move the lines after it.
		addresses := make([]string, 1+round/2+random.IntN(3))
		for slot := range addresses {
			addresses[slot] = []string{"", "192.0.2.1", "2001:db8:1:2:3:4:5:6"}[random.IntN(3)]
		}
		var appender sync.WaitGroup
		appender.Go(func() {
			for range 40 {
				lines++
				line := fmt.Sprintf("198.51.100.1 host-%d\n", lines)
				want.WriteString(line)
				if _, err := other.WriteString(line); err != nil {
					t.Error(err)
				}
			}
		})
		err := writeHosts(path, addresses)
		appender.Wait()
		testenv.Must(t, err)

		got := testenv.Read(t, path)
		before, rest, _ := strings.Cut(got, beginMarker+"\n")
		_, after, _ := strings.Cut(rest, endMarker+"\n")
		if before+after != want.String() {
			t.Fatalf("round %d: the other lines are not as they were written", round)
		}
		if again, gained := withBlock(got, addresses); padded(again, len(got)) != got || gained {
			t.Fatalf("round %d: the block is not as wanted:\n%s", round, strings.TrimSuffix(rest, after))
		}
	}
}

func TestPaddingIsUsedAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "hosts")
	long, short := []string{"2001:db8:1:2:3:4:5:6"}, []string{""}
	testenv.Must(t, writeHosts(path, long))
	want := testenv.Read(t, path)
	for range 3 {
		testenv.Must(t, writeHosts(path, short))
		testenv.Must(t, writeHosts(path, long))
	}
	if got := testenv.Read(t, path); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
