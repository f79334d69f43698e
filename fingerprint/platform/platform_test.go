package platform

import (
	"testing"

	"github.com/whorl-agent/whorl/fingerprint"
	"github.com/whorl-agent/whorl/internal/setting"
	"github.com/whorl-agent/whorl/internal/testenv"
)

type facts = map[string]string

func run(t *testing.T, cfg setting.All) fingerprint.Result {
	t.Helper()
	return testenv.ResultOf(t, newFingerprinter(&cfg))
}

func runOn(t *testing.T, tree facts) fingerprint.Result {
	t.Helper()
	return run(t, setting.All{Root: testenv.Tree(t, tree)})
}

func TestPlatform(t *testing.T) {
	const vendor, product = "sys/class/dmi/id/sys_vendor", "sys/class/dmi/id/product_name"
	testenv.CheckExactly(t, runOn(t, facts{vendor: "Amazon EC2\n", product: "p5.48xlarge\n"}), facts{
		"platform.vendor": "Amazon EC2", "platform.product": "p5.48xlarge",
		"platform.cloud": "aws", "platform.aws.instance-type": "p5.48xlarge",
	})
	testenv.CheckExactly(t, runOn(t, facts{vendor: "To Be Filled By O.E.M.\n", product: "Default string\n"}), facts{})
	testenv.CheckExactly(t, runOn(t, facts{"sys/firmware/devicetree/base/model": "Raspberry Pi 4\x00"}),
		facts{"platform.product": "Raspberry Pi 4"})
	for cloud, tree := range map[string]facts{
		"":             {vendor: "Microsoft Corporation", product: "Virtual Machine"},
		"azure":        {vendor: "Microsoft Corporation", "sys/class/dmi/id/chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77"},
		"gce":          {vendor: "Google", product: "Google Compute Engine"},
		"aws":          {vendor: "Xen", product: "HVM domU", "sys/class/dmi/id/bios_version": "4.11.amazon"},
		"digitalocean": {vendor: "DigitalOcean"},
	} {
		testenv.CheckResult(t, runOn(t, tree), facts{"platform.cloud": cloud, "platform.aws.instance-type": ""})
	}
}

func TestEmptyRoot(t *testing.T) {
	testenv.CheckExactly(t, runOn(t, nil), facts{})
}

func TestWhatCannotBeReadIsUnknown(t *testing.T) {
	root := testenv.Tree(t, map[string]string{"sys/class/dmi/id/sys_vendor": "-> sys_vendor", "sys/class/dmi/id/product_name": "p5.48xlarge\n"})
	result := testenv.ResultOf(t, newFingerprinter(&setting.All{Root: root}))
	testenv.CheckResult(t, result, map[string]string{"platform.product": "p5.48xlarge"}, "sys_vendor")
	testenv.CheckUnknown(t, result, "platform.vendor", "platform.cloud", "platform.aws.instance-type")
}
