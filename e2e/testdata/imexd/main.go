// Command imexd stands in for nvidia-imex. Like it, it takes a while to be ready,
// dies of a SIGUSR1 that comes before that, honours one SIGUSR1 in five seconds, and
// reads its nodes file only once. It records what it resolved.
//
// Usage: imexd NODES_FILE HOSTS_FILE DIRECTORY
package main

import (
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	nodes, hosts, dir := read(os.Args[1]), os.Args[2], os.Args[3]
	journal, err := os.OpenFile(dir+"/imexd.log", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	check(err)
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGUSR1)
	_ = os.Remove(dir + "/imexd.sock")
	fmt.Fprintln(journal, "start", resolve(nodes, hosts))

	select {
	case <-signals:
		fmt.Fprintln(journal, "killed")
		os.Exit(1)
	case <-time.After(time.Second):
	}
	listener, err := net.Listen("unix", dir+"/imexd.sock")
	check(err)
	defer listener.Close()

	var last time.Time
	for range signals {
		if time.Since(last) < 5*time.Second {
			fmt.Fprintln(journal, "dropped")
			continue
		}
		last = time.Now()
		fmt.Fprintln(journal, "signal", resolve(nodes, hosts))
	}
}

func resolve(nodes, hostsFile string) string {
	addresses := map[string]string{}
	for line := range strings.Lines(read(hostsFile)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			addresses[fields[1]] = fields[0]
		}
	}
	var peers []string
	for node := range strings.FieldsSeq(nodes) {
		if address, named := addresses[node]; !named {
			peers = append(peers, node)
		} else if !net.ParseIP(address).IsLoopback() {
			peers = append(peers, address)
		}
	}
	return strings.Join(peers, ",")
}

func read(path string) string {
	data, err := os.ReadFile(path)
	check(err)
	return string(data)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
