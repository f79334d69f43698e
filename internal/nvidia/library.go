package nvidia

import (
	"os"
	"path/filepath"
	"runtime"
)

const libraryName = "libnvidia-ml.so.1"

// findLibrary returns the path of NVML, or "". It loads nothing.
func findLibrary(root string) string {
	for _, dir := range libraryDirs(root) {
		path := filepath.Join(dir, libraryName)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path
		}
	}
	return ""
}

func libraryDirs(root string) []string {
	var dirs []string
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		// A stray colon must not load code from the working directory.
		if dir != "" {
			dirs = append(dirs, dir)
		}
	}

	multiarch := "x86_64-linux-gnu"
	if runtime.GOARCH == "arm64" {
		multiarch = "aarch64-linux-gnu"
	}
	// The host, the GPU Operator, GKE's host and GKE's containers.
	for _, driverRoot := range []string{"/", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/usr/local/nvidia"} {
		driverRoot = filepath.Join(root, driverRoot)
		if _, err := os.Stat(driverRoot); err != nil {
			continue
		}
		for _, dir := range []string{
			".", "usr/lib64", "usr/lib/" + multiarch, "lib64", "lib/" + multiarch,
			"usr/lib/" + multiarch + "/nvidia/current", // Debian's usual link is absolute, and breaks under a root
			"usr/lib/wsl/lib",
			"usr/lib", // last, because some systems keep 32-bit libraries there
		} {
			dirs = append(dirs, filepath.Join(driverRoot, dir))
		}
	}
	return dirs
}
