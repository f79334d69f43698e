// Package config turns HCL and JSON files into one validated [Config].
//
// A Nomad agent's own files are valid input, HCL 1 spellings included. Loading
// reads the config files and nothing else: what is missing from the machine is
// a fingerprinter's warning, never a config error.
package config

import (
	"net/netip"
	"time"
)

// Config is every setting, with defaults applied. Treat it as immutable: a
// reload builds a new one.
type Config struct {
	// Root is where /proc, /sys, /dev and /etc are looked up.
	Root string

	Name       string
	Datacenter string
	LogLevel   string // trace, debug, info, warn, error or off
	LogJSON    bool
	StateDir   string
	RunDir     string
	DataDir    string        // Nomad's; it only selects the volume for storage facts
	StaleAfter time.Duration // 0 is for ever

	SeamlessUpgrades bool

	Client      Client
	Watch       Watch
	API         API
	CNINetworks map[string]Probe // by network name
	Externals   []External       // in name order
	Publishers  []Publisher      // in name order
	Daemons     []Daemon         // in name order
	IMEX        *IMEX            // nil without the block
	Fleet       Fleet
	KubeletDir  string // holds the DRA drivers' sockets

	// Files were read in this order.
	Files []string
	// Warnings are about settings that were skipped, each with file and line.
	Warnings []string
}

// Client holds the settings that whorl shares with a Nomad client.
type Client struct {
	CNIConfigDirs []string
	CNIPath       []string

	NetworkInterface       string // a name, a go-sockaddr template, or empty
	PreferredAddressFamily string // "ipv4", "ipv6" or empty
	NetworkSpeed           int    // Mbit/s; 0 is detect
	DisallowLinkLocal      bool
	HostNetworks           []HostNetwork

	CPUTotalCompute int   // MHz; 0 is detect
	MemoryTotalMB   int   // 0 is detect
	DiskTotalMB     int   // 0 is detect
	ReservableCores []int // sorted; empty is all
	ReservedCores   []int // sorted
	ReservedCPU     int   // MHz
	AllocDir        string

	NodeClass string
	NodePool  string
	Meta      map[string]string

	// Allowlist and Denylist hold whorl's fingerprinter names. An empty
	// Allowlist allows all, and Denylist wins. Either may also hold names that
	// match no fingerprinter.
	Allowlist []string
	Denylist  []string
}

// HostNetwork names the address that matches both filters. An empty filter
// matches everything.
type HostNetwork struct {
	Name      string
	CIDRs     []netip.Prefix
	Interface string // a name or a go-sockaddr template
}

// Watch governs how facts stay current between reloads.
type Watch struct {
	Enabled      bool
	PollInterval time.Duration
}

// API describes the optional TCP listener.
type API struct {
	Listen      string
	TokenFile   string
	TLSCertFile string
	TLSKeyFile  string
}

// Probe is a readiness check. Exactly one field is set.
type Probe struct {
	Command []string
	Socket  string
	TCP     string
	HTTP    string
}

// External is a program that prints facts.
type External struct {
	Name     string
	Command  []string
	Interval time.Duration // 0 leaves it to the poll
	Timeout  time.Duration
	Watch    []string
}

// Publisher is a place that facts are sent to. It is stored, so that
// they can be withdrawn once its block is gone.
type Publisher struct {
	Name    string   `json:"name"`             // "nomad", "kubernetes", "nfd" or "file"
	Include []string `json:"include,omitzero"` // globs, with the default applied; empty is nothing
	Exclude []string `json:"exclude,omitzero"`

	// For nomad. An empty one falls back on its NOMAD_* variable.
	Address       string `json:"address,omitzero"`
	TokenFile     string `json:"token_file,omitzero"`
	TLSCAFile     string `json:"tls_ca_file,omitzero"`
	TLSCertFile   string `json:"tls_cert_file,omitzero"`
	TLSKeyFile    string `json:"tls_key_file,omitzero"`
	TLSServerName string `json:"tls_server_name,omitzero"`

	// For kubernetes; nfd uses LabelDomain too.
	Kubeconfig  string `json:"kubeconfig,omitzero"`
	NodeName    string `json:"node_name,omitzero"`
	LabelDomain string `json:"label_domain,omitzero"`

	// For nfd and file.
	Path   string `json:"path,omitzero"`
	Format string `json:"format,omitzero"` // "json" or "env"
}

// Options say what [Load] reads. They stand for command-line flags, so they win
// over files.
type Options struct {
	// Paths are files and folders. With none, the user's default folder is read
	// if it exists.
	Paths    []string
	Root     string // default "/"
	LogLevel string
	// SeamlessUpgrades is nil to leave it to the files.
	SeamlessUpgrades *bool
}
