package main

import (
	"context"
	"slices"

	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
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

// settings are those of a member of this cluster's fleet.
func (c etcdCluster) settings() setting.Fleet {
	return setting.Fleet{Endpoints: c.endpoints, Prefix: "/whorl", LeaseTTL: leaseTTL}
}

// commit stores any number of keys, in transactions that are small enough for etcd.
func (c etcdCluster) commit(ops []kv.Op) error {
	store := kv.NewEtcd(c.settings())
	defer store.Close()
	for batch := range slices.Chunk(ops, 50) {
		if _, err := store.Commit(context.Background(), nil, batch...); err != nil {
			return err
		}
	}
	return nil
}

// expire ends a dead node's lease, rather than wait for it.
func (c etcdCluster) expire(name string) error {
	store := kv.NewEtcd(c.settings())
	defer store.Close()
	record, err := store.Get(context.Background(), "nodes/"+name)
	if err != nil {
		return err
	}
	return store.Revoke(context.Background(), record.Lease)
}
