package fleet

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/fleet/kv"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/statefile"
)

// savedLease lets an agent tell its previous run's record from another machine's.
// The lease serves as the id: each join gets a new one, so two machines made from one
// image do not share it, as they would an id that is made once.
type savedLease struct {
	Name  string        `json:"name"`
	Lease kv.Lease      `json:"lease"`
	TTL   time.Duration `json:"ttl"`
	// Former still holds the record, until a change of lease_ttl has moved it.
	Former kv.Lease `json:"former,omitempty"`
	// Earlier are the leases before this one, newest first. A restore of etcd may bring one back.
	Earlier []kv.Lease `json:"earlier,omitempty"`
	// Machine tells a copy of a running machine, whose lease is live, from its original.
	Machine string `json:"machine"`
}

// maxEarlier bounds the file. A record on a lease that is older still has to expire.
const maxEarlier = 16

// leaseStore keeps the newest lease. A fleet of one needs no file for it.
type leaseStore struct {
	savedLease
	ttl     time.Duration
	machine string
	file    *statefile.File[savedLease]
}

func loadLeaseStore(cfg *setting.All, log hclog.Logger) (*leaseStore, error) {
	c := &leaseStore{ttl: cfg.Fleet.LeaseTTL}
	if len(cfg.Fleet.Endpoints) == 0 {
		return c, nil
	}
	// Only root can read the first file. The second changes at each boot, so after a reboot the agent
	// waits for its old lease to expire.
	tree := files.NewTree(cfg.Root)
	c.machine = cmp.Or(tree.Value("sys/class/dmi/id/product_uuid"), tree.Value("proc/sys/kernel/random/boot_id"))
	c.file = &statefile.File[savedLease]{Path: filepath.Join(cfg.StateDir, "member.json"), Format: 1, Log: log}
	saved, err := c.file.Load()
	if saved.Machine == c.machine {
		c.savedLease = saved
	}
	return c, err
}

func (c *leaseStore) owns(lease kv.Lease) bool {
	return lease != 0 && (lease == c.Lease || lease == c.Former || slices.Contains(c.Earlier, lease))
}

// usable returns 0 for a lease of another length than the config asks for.
func (c *leaseStore) usable() kv.Lease {
	if c.TTL != c.ttl {
		return 0
	}
	return c.Lease
}

// save comes before the lease's first use, so that after a crash the next run still knows the name as its own.
func (c *leaseStore) save(name string, lease, former kv.Lease) {
	earlier := c.Earlier
	if c.Lease != 0 {
		earlier = append([]kv.Lease{c.Lease}, earlier[:min(len(earlier), maxEarlier-1)]...)
	}
	c.savedLease = savedLease{Name: name, Lease: lease, TTL: c.ttl, Former: former, Earlier: earlier, Machine: c.machine}
	c.write()
}

func (c *leaseStore) write() {
	if c.file == nil || c.Lease == 0 {
		return
	}
	if err := c.file.Save(c.savedLease); err != nil {
		c.file.Log.Warn("cannot save the lease, so a restart will wait for it to expire", "error", err)
	}
}
