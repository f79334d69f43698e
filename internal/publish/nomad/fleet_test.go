package nomad

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/overview"
)

func TestANameReadsBackAsItsFact(t *testing.T) {
	for _, key := range []string{"gpu.0.healthy", "unique.network.ip-address", "gpu.mig.1g.24gb+me.all.count", "gpu.mig.1g.24gb-me.count", "meta._x", "cni.network.10-net.ready"} {
		if got, ours := factKey(nomad{}.Name(key)); got != key || !ours {
			t.Errorf("%s reads back as %q", key, got)
		}
	}
	for _, name := range []string{claimKey, memberKey, "rack", "unique.rack"} {
		if key, ours := factKey(name); ours {
			t.Errorf("%s reads as the fact %s", name, key)
		}
	}
}

func TestAFleetReadsOnlyTheNodesThatChanged(t *testing.T) {
	const size = nodesPerPage + 20
	var mu sync.Mutex
	var reads, open, mostOpen int
	nodes := make([]nomadapi.Node, size)
	for i := range nodes {
		nodes[i] = nomadapi.Node{ID: strconv.Itoa(i), Name: fmt.Sprintf("n%03d", size-i), ModifyIndex: 1, Status: nomadapi.NodeStatusReady,
			SchedulingEligibility: nomadapi.NodeSchedulingEligible, Meta: map[string]string{"whorl.gpu.count": "8"}}
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		open++
		mostOpen = max(mostOpen, open)
		var reply []byte
		if id, single := strings.CutPrefix(r.URL.Path, "/v1/node/"); single {
			i, _ := strconv.Atoi(id)
			reply, _ = json.Marshal(nodes[i])
			reads++
		} else {
			from, _ := strconv.Atoi(r.FormValue("next_token"))
			perPage, _ := strconv.Atoi(r.FormValue("per_page"))
			if from+perPage < size {
				w.Header().Set("X-Nomad-NextToken", strconv.Itoa(from+perPage))
			}
			reply, _ = json.Marshal(nodes[from:min(from+perPage, size)])
		}
		mu.Unlock()
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		w.(http.Flusher).Flush() // others may come in meanwhile
		mu.Lock()
		open--
		mu.Unlock()
		_, _ = w.Write(reply)
	}))
	defer server.Close()
	t.Setenv("NOMAD_ADDR", server.URL)

	source := NewFleet()
	expect := func(wantReads int, wantUnfit ...string) {
		t.Helper()
		var names, unfit []string
		for node, err := range source.Nodes(t.Context()) {
			if err != nil {
				t.Fatal(err)
			}
			if names = append(names, node.Name); node.Health != overview.Fit {
				unfit = append(unfit, node.Name+" "+string(node.Health))
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if len(names) != size || !slices.IsSorted(names) || reads != wantReads || mostOpen > concurrentReads || !slices.Equal(unfit, wantUnfit) {
			t.Errorf("%d nodes after %d reads, %d at once; not fit: %q", len(names), reads, mostOpen, unfit)
		}
		reads = 0
	}
	expect(size)
	expect(0)

	mu.Lock()
	nodes[0].Status, nodes[0].Name = nomadapi.NodeStatusDown, nodes[1].Name
	nodes[2].SchedulingEligibility = nomadapi.NodeSchedulingIneligible
	nodes[3].Meta = map[string]string{"rack": "r1"}
	nodes[4].Meta = map[string]string{"whorl.conditions.failing": "1"}
	for _, i := range []int{0, 2, 3, 4} {
		nodes[i].ModifyIndex++
	}
	mu.Unlock()
	expect(4, "n516 failing", "n517 unknown", "n518 cordoned", "n519@0 silent")
}

func TestAListThatNeverEndsIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		w.Header().Set("X-Nomad-NextToken", "same")
		fmt.Fprint(w, `[{"ID": "a"}]`)
	}))
	defer server.Close()
	s := scheduler{nomad: nomad{settings: block{Address: server.URL}}}
	if count, err := s.Count(t.Context(), "default"); err == nil || !strings.Contains(err.Error(), "limit of 200 pages") {
		t.Errorf("got %d, %v", count, err)
	}
}
