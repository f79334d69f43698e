package nomad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	nomadapi "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/whorl-agent/whorl/internal/overview"
)

const (
	// concurrentReads is well under the 100 connections that Nomad allows one address.
	concurrentReads = 8
	// readsPerBatch is how many nodes are read before the first of them is given.
	readsPerBatch = 128
)

// fleet is what whorl has published to Nomad. Its node list has no metadata, so each node
// costs a request, and is kept until its ModifyIndex moves.
type fleet struct {
	nomad

	mu   sync.Mutex
	read map[string]indexedNode // by ID
}

type indexedNode struct {
	overview.Node
	modifyIndex uint64
}

// NewFleet returns the nodes of the Nomad that the NOMAD_* variables name. Any goroutine
// may use it. The nodes' facts are shared between calls, and must not be changed.
func NewFleet() overview.Source { return &fleet{read: map[string]indexedNode{}} }

func (*fleet) Describe() overview.Description {
	return overview.Description{Kind: Name, Limits: []string{
		"Nomad has only the facts that each node's include publishes, and no stale sources, rollouts or history.",
		"Nomad has no heartbeat of whorl's, so each agent's liveness is unknown, and its facts may be old. A node that Nomad has lost is silent.",
	}}
}

func (f *fleet) Nodes(ctx context.Context) iter.Seq2[overview.Node, error] {
	return func(yield func(overview.Node, error) bool) {
		listed, err := f.listNodes(ctx, "node:read", "")
		if err != nil {
			yield(overview.Node{}, inCallersTerms(err))
			return
		}
		// Nomad's own order is by ID.
		slices.SortFunc(listed, func(a, b listedNode) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
		ids, namesakes := map[string]bool{}, map[string]int{}
		for _, entry := range listed {
			ids[entry.ID] = true
			namesakes[entry.Name]++
		}
		f.mu.Lock()
		maps.DeleteFunc(f.read, func(id string, _ indexedNode) bool { return !ids[id] })
		f.mu.Unlock()

		for batch := range slices.Chunk(listed, readsPerBatch) {
			nodes, err := f.readAll(ctx, batch)
			if err != nil {
				yield(overview.Node{}, inCallersTerms(err))
				return
			}
			for i, node := range nodes {
				if node == nil {
					continue
				}
				// A machine that lost its data is listed twice for a day.
				if namesakes[batch[i].Name] > 1 {
					node.Name = fmt.Sprintf("%s@%.8s", node.Name, batch[i].ID)
				}
				if !yield(*node, nil) {
					return
				}
			}
		}
	}
}

// readAll has nil for a node that has been purged since it was listed.
func (f *fleet) readAll(ctx context.Context, listed []listedNode) ([]*overview.Node, error) {
	nodes := make([]*overview.Node, len(listed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentReads)
	for i, entry := range listed {
		f.mu.Lock()
		last, known := f.read[entry.ID]
		f.mu.Unlock()
		if known && last.modifyIndex == entry.ModifyIndex {
			nodes[i] = &last.Node
			continue
		}
		group.Go(func() error {
			return f.query(ctx, need{"node:read", "a node"}, func(client *nomadapi.Client, options *nomadapi.QueryOptions) error {
				node, _, err := client.Nodes().Info(url.PathEscape(entry.ID), options)
				if hasStatus(err, http.StatusNotFound) {
					return nil
				} else if err != nil {
					return err
				}
				nodes[i] = new(overviewOf(node))
				f.mu.Lock()
				defer f.mu.Unlock()
				f.read[entry.ID] = indexedNode{*nodes[i], node.ModifyIndex}
				return nil
			})
		})
	}
	return nodes, group.Wait()
}

// inCallersTerms names the variables where an error names the settings of a publish block, which a command does not read.
func inCallersTerms(err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return errors.New(strings.NewReplacer(
		"token_file or ", "", "address or NOMAD_ADDR", "NOMAD_ADDR", "tls_cert_file and tls_key_file, or ", "",
		"tls_ca_file", "NOMAD_CACERT", "tls_server_name", "NOMAD_TLS_SERVER_NAME",
		"tls_cert_file", "NOMAD_CLIENT_CERT", "tls_key_file", "NOMAD_CLIENT_KEY",
		"whorl will try again", "try again", "Nomad client", "Nomad agent",
	).Replace(err.Error()))
}
