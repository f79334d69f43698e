// Package setting holds the settings that package config reads, and the decoders
// that sources and publishers use for their own blocks.
//
// The tag "change" says what a new value does to a running agent. It is "reload" if
// the value takes effect, or "restart,NAME" if the old one stays and the reload's report
// names the setting. A struct with no tag leaves it to each of its fields.
package setting

import (
	"net/netip"
	"time"
)

// All is every setting of the agent itself, with defaults applied. Treat it as
// immutable: a reload builds a new one.
type All struct {
	// Root is where /proc, /sys, /dev and /etc are looked up.
	Root string `change:"restart,-root"`

	Name       string        `change:"reload"`
	Datacenter string        `change:"reload"`
	LogLevel   string        `change:"reload"` // trace, debug, info, warn, error or off
	DataDir    string        `change:"reload"` // Nomad's; it only selects the volume for storage facts
	StaleAfter time.Duration `change:"reload"` // 0 is for ever
	// BesideNomad is set by client.enabled or publish "nomad".
	BesideNomad bool `change:"reload"`
	// OutputSources are those of whorl's own sources "nfd" and "gfd" that have a block.
	OutputSources []string `change:"reload"`

	StateDir         string `change:"restart,state_dir"`
	RunDir           string `change:"restart,run_dir"`
	LogJSON          bool   `change:"restart,log_json"`
	SeamlessUpgrades bool   `change:"restart,seamless_upgrades"`

	Client  Client   `change:"reload"`
	Nomad   Nomad    `change:"reload"`
	Watch   Watch    `change:"reload"`
	Metrics Metrics  `change:"reload"`
	Daemons []Daemon `change:"reload"` // in name order
	IMEX    *IMEX    `change:"reload"` // nil without the block
	Fleet   Fleet
	API     API

	Kubernetes Kubernetes `change:"reload"`
}

// Kubernetes is the Node that publish "kubernetes" names. Without that block it has the default name.
type Kubernetes struct {
	Kubeconfig string // empty in a pod
	NodeName   string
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

	CPUDisableDMIDecode bool // take no speed from SMBIOS

	NodeClass string
	NodePool  string
	Meta      map[string]string

	// Allowlist and Denylist hold whorl's fingerprinter names. An empty
	// Allowlist allows all, and Denylist wins. Either may also hold names that
	// match no fingerprinter.
	Allowlist []string
	Denylist  []string
}

// Nomad is what a Nomad agent's own files say of its HTTP API. The JSON is saved
// with publish "nomad", so it may only gain fields.
type Nomad struct {
	// Both addresses may be go-sockaddr templates. HTTPAddresses, a list with spaces, wins.
	BindAddr      string `json:"bind_addr,omitzero"`
	HTTPAddresses string `json:"http_addresses,omitzero"`
	HTTPPort      int    `json:"http_port,omitzero"`

	TLS               bool   `json:"tls,omitzero"`
	VerifyHTTPSClient bool   `json:"verify_https_client,omitzero"`
	CAFile            string `json:"ca_file,omitzero"`
	CertFile          string `json:"cert_file,omitzero"`
	KeyFile           string `json:"key_file,omitzero"`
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

// API describes the optional TCP listener. The token and TLS that were chosen for a
// new address may be too weak for the old one, so they wait for the restart with it.
type API struct {
	Listen      string `change:"restart,api.listen"`
	TokenFile   string `change:"with-restart,api.token_file"`
	TLSCertFile string `change:"with-restart,api.tls_cert_file"`
	TLSKeyFile  string `change:"with-restart,api.tls_key_file"`
}

// Metrics chooses the facts that become series, by globs.
type Metrics struct {
	Facts   []string // each with its text as a label
	Numbers []string // each with its value as the sample
}

// Fleet says where the fleet's records are. With no endpoints the node is a fleet
// of one, kept in state_dir.
type Fleet struct {
	Endpoints    []string      `change:"restart,fleet.endpoints"`
	Prefix       string        `change:"restart,fleet.prefix"` // it starts with a slash, and does not end with one
	TLSCAFile    string        `change:"restart,fleet.tls_ca_file"`
	TLSCertFile  string        `change:"restart,fleet.tls_cert_file"`
	TLSKeyFile   string        `change:"restart,fleet.tls_key_file"`
	Username     string        `change:"restart,fleet.username"`
	PasswordFile string        `change:"restart,fleet.password_file"`
	LeaseTTL     time.Duration `change:"restart,fleet.lease_ttl"`

	AllowRollouts bool     `change:"reload"`
	RebootCommand []string `change:"reload"`
}

// Daemon is a systemd unit, or a program that runs as whorl's child.
type Daemon struct {
	Name         string
	Unit         string // exactly one of Unit and Command is set
	Command      []string
	Autostart    bool
	After        []string // names of other daemons, with no cycle
	StartTimeout time.Duration
	StopTimeout  time.Duration
	Ready        Probe // with no field set, running is ready
	OnChange     OnChange
}

// OnChange is what to do to a daemon when facts change.
type OnChange struct {
	Facts  []string // globs; none means never
	Action string   // "reload", "restart", or a signal's name such as "SIGHUP"
}

// IMEX keeps an IMEX daemon's peers current.
type IMEX struct {
	Daemon    string // names a daemon block
	Domain    string
	Mode      string // "dns" or "ip"
	Slots     int
	NodesFile string
	HostsFile string
	// Peers are addresses by slot, with "" for an empty one. Nil takes them from the fleet.
	Peers []string
	// Address and Clique, if empty, follow unique.network.ip-address and imex.clique.
	Address string
	Clique  string
}
