package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
)

const maxHistoryPrefixes = 64

// FleetRoutes serves the fleet's nodes. forget frees what a node that has left still
// holds, and returns a phrase for each thing.
func FleetRoutes(m *fleet.Member, forget func(ctx context.Context, node string) ([]string, error)) func(*http.ServeMux) {
	routes := fleetRoutes{m, forget}
	return func(mux *http.ServeMux) {
		mux.HandleFunc("GET /v1/fleet/nodes", routes.nodes)
		mux.HandleFunc("GET /v1/fleet/history", routes.history)
		mux.HandleFunc("POST /v1/fleet/forget", routes.forget)
	}
}

type fleetRoutes struct {
	member  *fleet.Member
	release func(ctx context.Context, node string) ([]string, error)
}

func (f fleetRoutes) nodes(w http.ResponseWriter, r *http.Request) {
	query, limit := r.URL.Query(), math.MaxInt
	if text := query.Get("limit"); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 {
			refuse(w, http.StatusBadRequest, fmt.Sprintf("limit cannot be %q; write a whole number, 1 or more", text))
			return
		}
	}
	each := fleet.List
	if gone, err := strconv.ParseBool(cmp.Or(query.Get("gone"), "false")); err != nil {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("gone cannot be %q; write true or false", query.Get("gone")))
		return
	} else if gone {
		each = fleet.ListWithGone
	}
	list := arrayWriter{w: w}
	list.finish(each(r.Context(), f.member.Current(r.Context()), query.Get("after"), func(listed fleet.Listed) bool {
		return list.add(encodeNode(listed)...) && list.count < limit
	}))
}

// encodeNode returns an [api.FleetNode] in parts. The facts are JSON already, which encoding/json would parse again.
func encodeNode(listed fleet.Listed) [][]byte {
	node := api.FleetNode{Name: listed.Name, AllowRollouts: listed.AllowRollouts, Stale: listed.Stale, Gone: listed.Gone, LastSeen: listed.LastSeen}
	if listed.Err != nil {
		node.Error = listed.Err.Error()
	}
	// No string holds this text, since its quotes would be escaped.
	before, after, _ := bytes.Cut(bytes.TrimSpace(encode(node)), []byte(`"facts":null`))
	return [][]byte{before, []byte(`"facts":`), listed.Facts, after}
}

func (f fleetRoutes) history(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	since, err := time.ParseDuration(cmp.Or(query.Get("since"), "0"))
	if err != nil || since < 0 {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("since cannot be %q; write a duration such as 1h", query.Get("since")))
		return
	}
	if len(query["prefix"]) > maxHistoryPrefixes {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("there are over %d prefixes; give fewer, or shorter ones that cover them", maxHistoryPrefixes))
		return
	}
	history, err := f.member.History(r.Context(), api.FleetHistoryQuery{Since: since, Node: query.Get("node"), Prefixes: query["prefix"]})
	if err != nil {
		refuse(w, http.StatusBadGateway, err.Error())
		return
	}
	send(w, http.StatusOK, encode(history))
}

func (f fleetRoutes) forget(w http.ResponseWriter, r *http.Request) {
	node := r.URL.Query().Get("node")
	if node == "" {
		refuse(w, http.StatusBadRequest, "name the node to forget")
		return
	}
	live, err := fleet.IsLive(r.Context(), f.member.KV(), node)
	if live {
		refuse(w, http.StatusConflict, fmt.Sprintf("%q is still in the fleet; stop its agent, and wait for its lease to expire", node))
		return
	}
	var released []string
	if err == nil {
		released, err = f.release(r.Context(), node)
	}
	if err != nil {
		refuse(w, http.StatusBadGateway, err.Error())
		return
	}
	send(w, http.StatusOK, encode(api.Forgotten{Node: node, Released: append([]string{}, released...)}))
}
