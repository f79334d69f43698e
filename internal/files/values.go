package files

import (
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// valuesPerThread is the fewest files that are worth a thread.
const valuesPerThread = 32

// Values is [Tree.Value] for many files under one directory of sysfs, such as one for each CPU. It
// looks the directory up once, and shares the files among threads.
func (t *Tree) Values(dir string, names []string) []string {
	values, done := make([]string, len(names)), make([]bool, len(names))
	if threads := min(runtime.GOMAXPROCS(0), len(names)/valuesPerThread); threads > 0 {
		readMany(t.Path(dir), names, threads, func(i int, value string) { values[i], done[i] = value, true })
	}
	for i, name := range names {
		if !done[i] {
			values[i] = t.Value(dir, name) // which keeps the error
		}
	}
	return values
}

// readMany leaves out the files that one read does not settle.
func readMany(dir string, names []string, threads int, found func(i int, value string)) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	var taken atomic.Int64
	work := func() {
		buffer := make([]byte, shortValue)
		for i := int(taken.Add(1)) - 1; i < len(names); i = int(taken.Add(1)) - 1 {
			if n, err := readOnce(fd, names[i], buffer); isWhole(n, err) {
				found(i, trimValue(buffer[:n]))
			}
		}
	}
	var others sync.WaitGroup
	for range threads - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
}
