package main

import (
	"bytes"
	"sync"
	"time"
)

// logTap keeps the end of a log, and tells when an awaited text arrives.
type logTap struct {
	mu      sync.Mutex
	text    []byte
	awaited []byte
	arrived chan time.Time
}

func (l *logTap) Write(chunk []byte) (int, error) {
	const kept = 2000
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, chunk...)
	if l.arrived != nil && bytes.Contains(l.text, l.awaited) {
		l.arrived <- now
		l.arrived = nil
	}
	l.text = l.text[max(0, len(l.text)-kept):]
	return len(chunk), nil
}

func (l *logTap) expect(text string) <-chan time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaited, l.arrived = []byte(text), make(chan time.Time, 1)
	return l.arrived
}

func (l *logTap) tail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}
