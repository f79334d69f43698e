package nvidia

import (
	"os"
	"path/filepath"
	"runtime"

	securejoin "github.com/cyphar/filepath-securejoin"
)

const libraryName = "libnvidia-ml.so.1"

// findLibrary returns the path of NVML, or "". It loads nothing.
func findLibrary(root string) string {
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		// A stray colon must not load code from the working directory.
		if path := filepath.Join(dir, libraryName); dir != "" && isRegular(path) {
			return path
		}
	}
	// The host, the GPU Operator, GKE's host and GKE's containers.
	for _, driverRoot := range []string{"/", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/usr/local/nvidia"} {
		if findUnder(root, driverRoot, isDir) == "" {
			continue
		}
		for _, dir := range libraryDirs() {
			if path := findUnder(root, filepath.Join(driverRoot, dir, libraryName), isRegular); path != "" {
				return path
			}
		}
	}
	return ""
}

// findUnder returns the path of a wanted file under root, or "". An absolute link, as on
// NixOS and Debian, is followed inside root first, and then as whorl's own process sees it.
func findUnder(root, name string, wanted func(string) bool) string {
	path := filepath.Join(root, name)
	if filepath.Join("/", root) != "/" {
		if resolved, err := securejoin.SecureJoin(filepath.Clean(root), name); err == nil && wanted(resolved) {
			return resolved
		}
	}
	if wanted(path) {
		return path
	}
	return ""
}

func multiarch() string {
	if runtime.GOARCH == "arm64" {
		return "aarch64-linux-gnu"
	}
	return "x86_64-linux-gnu"
}

func libraryDirs() []string {
	multiarch := multiarch()
	return []string{
		".", "usr/lib64", "usr/lib/" + multiarch, "lib64", "lib/" + multiarch,
		"usr/lib/" + multiarch + "/nvidia/current", // Debian
		"usr/lib/" + multiarch + "/nvidia",         // Jetson
		"usr/lib/" + multiarch + "/tegra",
		"usr/lib/wsl/lib",
		"usr/lib/nvidia/tesla",    // Bottlerocket
		"usr/local/glibc/usr/lib", // Talos
		"run/opengl-driver/lib",   // NixOS
		// These are last, because some systems keep 32-bit libraries there.
		"usr/lib", "usr/local/lib64", "usr/local/lib",
	}
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
