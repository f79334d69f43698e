package httpapi

import (
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

// maxConnections is for each listener, so that a flood over TCP cannot lock out the
// Unix socket.
const maxConnections = 4096

// connectionLimit leaves half of the descriptors to the fingerprinters.
func connectionLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return maxConnections
	}
	return int(min(limit.Cur/4, maxConnections))
}

// connCounter counts open connections by their network, "unix" or "tcp".
type connCounter struct {
	mu   sync.Mutex
	open map[string]int
}

// admit counts a connection, and closes it if it is over the limit.
func (c *connCounter) admit(conn net.Conn) {
	if c.add(conn, 1) > connectionLimit() {
		_ = conn.Close()
	}
}

func (c *connCounter) add(conn net.Conn, n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[string]int{}
	}
	c.open[conn.LocalAddr().Network()] += n
	return c.open[conn.LocalAddr().Network()]
}

func (c *connCounter) total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open["unix"] + c.open["tcp"]
}
