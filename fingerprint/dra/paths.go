package dra

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/whorl-agent/whorl/internal/files"
)

// kubelet is the directory in which the kubelet meets its plugins.
type kubelet struct {
	dir     string
	root    string // where the host's own paths are
	timeout time.Duration
}

func (k kubelet) registry() string { return filepath.Join(k.dir, "plugins_registry") }

func (k kubelet) registrationSockets() ([]string, error) {
	entries, err := files.ReadDir(k.registry())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var sockets []string
	for _, entry := range entries {
		if path := filepath.Join(k.registry(), entry.Name()); !strings.HasPrefix(entry.Name(), ".") && mayBeSocket(path) {
			sockets = append(sockets, path)
		}
	}
	return sockets, err
}

// socketsOf returns where an instance may register. A driver takes the first name
// that fits under the directory as it sees it, which may not be as whorl does.
func (k kubelet) socketsOf(driver, uid string) []string {
	socket := func(name string) string { return filepath.Join(k.registry(), name+"-reg.sock") }
	if uid == "" {
		return []string{socket(driver)}
	}
	return []string{socket(driver + "-" + uid), socket(driver + "-" + digest(uid, 8)), socket("dra-" + digest(driver+"\x00"+uid, 16))}
}

func digest(text string, size int) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:size])
}

// ownersBySocket names the drivers of registration sockets that do not
// answer. Such a socket's name may be a hash or a CSI plugin's, but the path
// of the service socket beside it gives the type, the driver and the uid. The error is
// that of the first directory that could not be listed.
func (k kubelet) ownersBySocket() (owners map[string]string, unlisted error) {
	list := func(dir string) []fs.DirEntry {
		entries, err := files.ReadDir(dir)
		if unlisted == nil && !missing(err) {
			unlisted = err
		}
		return entries
	}
	owners = map[string]string{}
	plugins := filepath.Join(k.dir, "plugins")
	for _, driver := range list(plugins) {
		for _, entry := range list(filepath.Join(plugins, driver.Name())) {
			stem := strings.TrimSuffix(entry.Name(), ".sock")
			uid, rolling := strings.CutPrefix(stem, "dra-")
			if entry.Type() != fs.ModeSocket || !validName(driver.Name()) || !rolling && stem != "dra" {
				continue
			}
			if !rolling {
				uid = ""
			}
			for _, socket := range k.socketsOf(driver.Name(), uid) {
				owners[socket] = driver.Name()
			}
		}
	}
	return owners, unlisted
}

// locate turns an endpoint, which is a path on the host, into one that whorl can
// open, though it may have the kubelet's directory mounted elsewhere.
func (k kubelet) locate(endpoint string) string {
	endpoint = filepath.Clean(endpoint)
	if strings.HasPrefix(endpoint, filepath.Clean(k.dir)+"/") {
		return endpoint
	}
	if at := strings.LastIndex(endpoint, "/plugins/"); at >= 0 {
		if path := filepath.Join(k.dir, endpoint[at:]); isSocket(path) {
			return path
		}
	}
	return filepath.Join(k.root, endpoint)
}

func isSocket(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// mayBeSocket is also true for a file that cannot be examined, so that dialling it gives the cause.
func mayBeSocket(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return !missing(err)
	}
	return info.Mode().Type() == fs.ModeSocket
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, files.ErrDanglingLink)
}

// validName reports whether a name is fit for a fact's key and a file's name.
func validName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return name != "" && len(name) <= 253 && strings.Trim(name, allowed) == ""
}
