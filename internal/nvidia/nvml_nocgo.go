//go:build !cgo

package nvidia

// HasNVML reports whether this build can load NVML, which needs cgo.
const HasNVML = false

func askNVML(string, bool) (answer, *failure) {
	return answer{}, fail(unavailable, "this build has no cgo, which NVML needs")
}
