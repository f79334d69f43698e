//go:build !amd64

package worker

import (
	"runtime"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/unix"
)

func thisProcessor() *processor {
	if runtime.GOARCH != "arm64" {
		return &processor{model: describeModel(&cpuid.CPU)}
	}
	auxv, _ := unix.Auxv() // only a program that is built as a library has none
	return describeARM64(&cpuid.CPU, auxv)
}
