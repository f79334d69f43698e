//go:build cgo

package nvidia

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// HasNVML reports whether this build can load NVML, which needs cgo.
const HasNVML = true

// library is a loaded NVML.
type library struct{ nvml.Interface }

// askNVML never calls Shutdown: the process is about to end, which frees the
// same things and cannot hang on a failed card.
func askNVML(root string, details bool) (answer, *failure) {
	lib, failed := openLibrary(root)
	if failed != nil {
		return answer{}, failed
	}
	if !lib.has("nvmlDeviceGetCount_v2", "nvmlDeviceGetCount") ||
		!lib.has("nvmlDeviceGetHandleByIndex_v2", "nvmlDeviceGetHandleByIndex") {
		return answer{}, fail(unavailable, "%s has no functions that list GPUs", libraryName)
	}
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return answer{}, fail(undecided, "NVML cannot count the GPUs: %s", lib.describe(ret))
	}

	a := lib.versions()
	for index := range count {
		gpu, warnings := readDevice(lib, index, details)
		a.GPUs, a.Warnings = append(a.GPUs, gpu), append(a.Warnings, warnings...)
	}
	return a, nil
}

func openLibrary(root string) (library, *failure) {
	path := findLibrary(root)
	if path == "" && filepath.Join("/", root) != "/" {
		return library{}, fail(unavailable, "%s is not under %s", libraryName, root)
	}
	// With no path, the dynamic loader may still know the library.
	lib := library{nvml.New(nvml.WithLibraryPath(path))}
	switch ret := lib.Init(); {
	case ret == nvml.SUCCESS:
		return lib, nil
	case ret == nvml.ERROR_LIBRARY_NOT_FOUND && path == "":
		return lib, fail(unavailable, "%s is not installed", libraryName)
	case ret == nvml.ERROR_LIBRARY_NOT_FOUND:
		return lib, fail(unavailable, "%s cannot be loaded", path)
	case ret == nvml.ERROR_DRIVER_NOT_LOADED, ret == nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return lib, fail(driverDown, "NVML: %s", lib.describe(ret))
	default:
		return lib, fail(undecided, "NVML cannot start: %s", lib.describe(ret))
	}
}

// has reports whether the library has any of these versions of a function.
// Calling one that it lacks would end the process.
func (l library) has(symbols ...string) bool {
	return slices.ContainsFunc(symbols, func(name string) bool { return l.Extensions().LookupSymbol(name) == nil })
}

func (l library) describe(ret nvml.Return) string {
	if !l.has("nvmlErrorString") {
		return fmt.Sprintf("error %d", int32(ret))
	}
	return fmt.Sprintf("%s (error %d)", strings.TrimSpace(ret.Error()), int32(ret))
}

func (l library) versions() answer {
	var a answer
	ok := func(what string, ret nvml.Return) bool {
		if status := nvmlStatus(ret); status != queryAnswered && status != queryUnsupported {
			a.Warnings = append(a.Warnings, fmt.Sprintf("NVML cannot read the %s version: %s", what, l.describe(ret)))
		}
		return ret == nvml.SUCCESS
	}
	if l.has("nvmlSystemGetDriverVersion") {
		if version, ret := l.SystemGetDriverVersion(); ok("driver", ret) {
			a.DriverVersion = versionIn(version)
		}
	}
	if l.has("nvmlSystemGetCudaDriverVersion") {
		if cuda, ret := l.SystemGetCudaDriverVersion(); ok("CUDA", ret) && cuda > 0 {
			a.CUDAVersion = fmt.Sprintf("%d.%d", cuda/1000, cuda%1000/10)
		}
	}
	return a
}
