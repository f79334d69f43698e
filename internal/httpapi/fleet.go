package httpapi

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"github.com/whorl-agent/whorl/api"
	"github.com/whorl-agent/whorl/internal/fleet"
)

// FleetRoutes serves the fleet's nodes. forget frees what a node that has left still
// holds, and returns a phrase for each thing.
func FleetRoutes(m *fleet.Member, forget func(ctx context.Context, node string) ([]string, error)) func(*http.ServeMux) {
	routes := fleetRoutes{m, forget}
	return func(mux *http.ServeMux) {
		mux.HandleFunc("GET /v1/fleet/nodes", routes.nodes)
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
	list := arrayWriter[api.FleetNode]{w: w}
	list.finish(fleet.List(r.Context(), f.member.KV(), query.Get("after"), func(listed fleet.Listed) bool {
		node := api.FleetNode{Name: listed.Name, AllowRollouts: listed.AllowRollouts, Facts: listed.Facts}
		if listed.Err != nil {
			node.Error = listed.Err.Error()
		}
		return list.add(node) && list.count < limit
	}))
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
