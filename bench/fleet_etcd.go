package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// etcdCluster is real etcd, with its data on disk.
type etcdCluster struct {
	members   []*process
	endpoints []string
}

func startEtcd(size int) (etcdCluster, error) {
	var c etcdCluster
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return c, err
	}
	var peers []string
	for i := range size {
		peers = append(peers, fmt.Sprintf("m%d=http://127.0.0.1:%d", i, 23800+i))
	}
	for i, named := range peers {
		name, peer, _ := strings.Cut(named, "=")
		url := fmt.Sprint("http://127.0.0.1:", 23790+i)
		member, err := launch("etcd", "--name", name, "--data-dir", dir+"/"+name, "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer)
		if err != nil {
			return c, err
		}
		c.members, c.endpoints = append(c.members, member), append(c.endpoints, url)
	}
	return c, c.members[0].until(func() error {
		_, err := c.get("/health")
		return err
	})
}

func (c etcdCluster) kill() {
	for _, member := range c.members {
		member.kill()
	}
}

func (c etcdCluster) get(path string) (string, error) {
	response, err := (&http.Client{Timeout: waitTimeout}).Get(c.endpoints[0] + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", path, response.Status)
	}
	return string(body), err
}

// traffic is the first member's own counters.
type traffic struct{ puts, entries, renewals, events, bytesIn, bytesOut float64 }

func (c etcdCluster) traffic() (traffic, error) {
	var t traffic
	page, err := c.get("/metrics")
	if err != nil {
		return t, err
	}
	for name, counter := range map[string]*float64{
		"etcd_mvcc_put_total":                           &t.puts,
		"etcd_server_proposals_committed_total":         &t.entries,
		"etcd_debugging_lease_renewed_total":            &t.renewals,
		"etcd_debugging_mvcc_events_total":              &t.events,
		"etcd_network_client_grpc_received_bytes_total": &t.bytesIn,
		"etcd_network_client_grpc_sent_bytes_total":     &t.bytesOut,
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
	if err := event(); err != nil {
		return before, err
	}
	time.Sleep(afterEvent)
	t, err := c.traffic()
	return traffic{
		t.puts - before.puts, t.entries - before.entries, t.renewals - before.renewals,
		t.events - before.events, t.bytesIn - before.bytesIn, t.bytesOut - before.bytesOut,
	}, err
}
