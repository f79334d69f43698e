package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// afterEvent is how long late requests still count.
const afterEvent = 300 * time.Millisecond

// traffic is the first member's own counters.
type traffic struct {
	puts, entries, renewals, events, bytesIn, bytesOut float64
	reads, transactions                                float64       // calls, so a transaction whose guards failed counts too
	took                                               time.Duration // the event alone, from [etcdCluster.during]
}

func (c etcdCluster) traffic() (traffic, error) {
	var t traffic
	page, err := c.get("/metrics")
	if err != nil {
		return t, err
	}
	const calls = `grpc_server_started_total{grpc_method=%q,grpc_service="etcdserverpb.KV",grpc_type="unary"}`
	for name, counter := range map[string]*float64{
		"etcd_mvcc_put_total":                           &t.puts,
		"etcd_server_proposals_committed_total":         &t.entries,
		"etcd_debugging_lease_renewed_total":            &t.renewals,
		"etcd_debugging_mvcc_events_total":              &t.events,
		"etcd_network_client_grpc_received_bytes_total": &t.bytesIn,
		"etcd_network_client_grpc_sent_bytes_total":     &t.bytesOut,
		fmt.Sprintf(calls, "Range"):                     &t.reads,
		fmt.Sprintf(calls, "Txn"):                       &t.transactions,
	} {
		_, rest, _ := strings.Cut(page, "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		if *counter, err = strconv.ParseFloat(value, 64); err != nil {
			return t, fmt.Errorf("this etcd has no metric %s", name)
		}
	}
	return t, nil
}

// during returns the traffic from the start of an event until a moment after its end,
// so that late requests count.
func (c etcdCluster) during(event func() error) (traffic, error) {
	before, err := c.traffic()
	if err != nil {
		return before, err
	}
	began := time.Now()
	if err := event(); err != nil {
		return before, err
	}
	took := time.Since(began)
	time.Sleep(afterEvent)
	t, err := c.traffic()
	return traffic{
		t.puts - before.puts, t.entries - before.entries, t.renewals - before.renewals,
		t.events - before.events, t.bytesIn - before.bytesIn, t.bytesOut - before.bytesOut,
		t.reads - before.reads, t.transactions - before.transactions, took,
	}, err
}
