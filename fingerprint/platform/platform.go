// Package platform fingerprints what the firmware says about the machine. It never asks a
// cloud's metadata service.
package platform

import (
	"strings"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/collect"
	"github.com/whorl-agent/whorl/internal/files"
	"github.com/whorl-agent/whorl/internal/machine"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Plugin declares the source.
func Plugin() fingerprint.Plugin {
	return fingerprint.Plugin{
		Name: "platform",
		New: func(s fingerprint.Settings) (fingerprint.Fingerprinter, error) {
			return newFingerprinter(setting.Of(s)), nil
		},
	}
}

func newFingerprinter(cfg *setting.All) fingerprint.Fingerprinter {
	return collect.Under(cfg.Root, func(tree *files.Tree, r *collect.Report) error {
		vendor, product := dmi(tree, "sys_vendor"), dmi(tree, "product_name")
		if product == "" {
			product = tree.Value("sys/firmware/devicetree/base/model")
		}
		r.Set("platform.vendor", vendor)
		r.Set("platform.product", product)
		r.Set("platform.cloud", cloud(tree, vendor, product))
		if vendor == "Amazon EC2" {
			r.Set("platform.aws.instance-type", product)
		}
		if tree.Failures() > 0 {
			r.CannotTell("platform.vendor", "platform.product", "platform.cloud", "platform.aws.instance-type")
		}
		return nil
	})
}

// dmi returns a field, unless the board's maker left a placeholder in it.
func dmi(tree *files.Tree, field string) string {
	value, _ := machine.DMI(tree, field)
	switch strings.ToLower(value) {
	case "to be filled by o.e.m.", "default string", "system manufacturer", "system product name",
		"not specified", "not applicable", "none", "unknown":
		return ""
	}
	return value
}

// cloud uses Nomad's name for each cloud that Nomad knows.
func cloud(tree *files.Tree, vendor, product string) string {
	// Hyper-V elsewhere has Azure's vendor and product, but not this tag.
	const azureAssetTag = "7783-7084-3265-9085-8269-3286-77"
	switch dmi(tree, "chassis_asset_tag") {
	case azureAssetTag:
		return "azure"
	case "OracleCloud.com":
		return "oracle"
	}
	switch vendor {
	case "Amazon EC2":
		return "aws"
	case "Alibaba Cloud":
		return "alibaba"
	case "DigitalOcean", "Hetzner", "Scaleway", "Vultr":
		return strings.ToLower(vendor)
	}
	switch {
	case product == "Google Compute Engine":
		return "gce"
	case strings.HasPrefix(product, "OpenStack"):
		return "openstack"
	case vendor == "Xen" && strings.HasSuffix(dmi(tree, "bios_version"), ".amazon"):
		return "aws"
	}
	return ""
}
