package worker

import (
	"strings"

	"github.com/whorl-agent/whorl/internal/machine"
)

const dmiFields = `bios_date bios_vendor bios_version board_asset_tag board_name board_vendor board_version chassis_asset_tag
	chassis_type chassis_vendor chassis_version product_family product_name product_sku product_version sys_vendor`

func readSystem(r *reading) {
	r.setAttributes("system.name", map[string]string{"nodename": r.nodeName})

	release, err := machine.OSRelease(r.tree)
	r.tree.Note(err)
	if numbers := strings.Split(release["VERSION_ID"], "."); isNumber(numbers[0]) {
		release["VERSION_ID.major"] = numbers[0]
		if len(numbers) > 1 && isNumber(numbers[1]) {
			release["VERSION_ID.minor"] = numbers[1]
		}
	}
	r.setAttributes("system.osrelease", release)

	dmi := map[string]string{}
	for field := range strings.FieldsSeq(dmiFields) {
		if value, found := machine.DMI(r.tree, field); found {
			dmi[field] = value
		}
	}
	if len(dmi) > 0 {
		r.setAttributes("system.dmiid", dmi)
	}
}

func systemLabels(r *reading) map[string]string {
	labels := map[string]string{}
	for _, name := range []string{"ID", "VERSION_ID", "VERSION_ID.major", "VERSION_ID.minor"} {
		if value, found := r.attributes("system.osrelease")[name]; found {
			labels["os_release."+name] = value
		}
	}
	return labels
}
