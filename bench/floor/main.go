// Command floor is the least that a Go server can do to show a changed CNI network. It
// reads one file at each SIGHUP, and answers the blocked readers of /v1/node with one fact.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
)

func main() {
	socket := flag.String("socket", "", "the `path` to listen on")
	file := flag.String("file", "", "the CNI network's `file`")
	watch := flag.Bool("watch", false, "also read the file at each inotify event")
	flag.Parse()

	s := &server{file: *file}
	s.current.Store(&snapshot{replaced: make(chan struct{})})
	s.read()
	if *watch {
		events, err := syscall.InotifyInit1(syscall.IN_NONBLOCK)
		check(err)
		_, err = syscall.InotifyAddWatch(events, filepath.Dir(*file), syscall.IN_CLOSE_WRITE|syscall.IN_MOVED_TO)
		check(err)
		go s.follow(os.NewFile(uintptr(events), "inotify"))
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM)
	listener, err := net.Listen("unix", *socket)
	check(err)
	defer listener.Close()
	go func() { _ = http.Serve(listener, s) }()
	for <-signals == syscall.SIGHUP {
		s.read()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type snapshot struct {
	index    int
	body     []byte
	replaced chan struct{}
}

type server struct {
	file    string
	reading sync.Mutex
	current atomic.Pointer[snapshot]
}

func (s *server) read() {
	s.reading.Lock()
	defer s.reading.Unlock()
	text, err := os.ReadFile(s.file)
	check(err)
	var network struct{ Name string }
	check(json.Unmarshal(text, &network))
	old := s.current.Load()
	body := fmt.Appendf(nil, `{"index":%d,"attributes":{"cni.network.%s.ready":"true"}}`, old.index+1, network.Name)
	s.current.Store(&snapshot{old.index + 1, body, make(chan struct{})})
	close(old.replaced)
}

func (s *server) follow(events *os.File) {
	buffer := make([]byte, 4096)
	for {
		_, err := events.Read(buffer)
		check(err)
		s.read()
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	now := s.current.Load()
	if r.URL.Query().Get("index") == strconv.Itoa(now.index) {
		<-now.replaced
		now = s.current.Load()
	}
	w.Header().Set("X-Whorl-Index", strconv.Itoa(now.index))
	_, _ = w.Write(now.body)
}
