package nvidia

import (
	"encoding/xml"
	"slices"
	"strings"
)

// smiFaults are the fields of a GPU that its health rests on. Counts of remapped rows,
// and of ECC errors over the card's life, are no fault and are not read.
type smiFaults struct {
	Remapping        smiElement `xml:"remapped_rows"`
	Retirement       smiElement `xml:"retired_pages"`
	ECC              smiElement `xml:"ecc_errors"`
	ClockEvents      smiElement `xml:"clocks_event_reasons"`
	ClockThrottling  smiElement `xml:"clocks_throttle_reasons"` // older drivers have this instead
	ResetRecommended string     `xml:"gpu_reset_status>drain_and_reset_recommended"`
}

// smiElement is an element whose children differ between drivers. When its query fails,
// it has a text in place of them.
type smiElement struct {
	XMLName  xml.Name
	Text     string       `xml:",chardata"`
	Children []smiElement `xml:",any"`
}

func (e smiElement) child(name string) smiElement {
	for _, child := range e.Children {
		if child.XMLName.Local == name {
			return child
		}
	}
	// What stands in place of all children is the answer for each.
	if len(e.Children) == 0 {
		return smiElement{Text: e.Text}
	}
	return smiElement{}
}

func (d *smiDevice) readHealth(f smiFaults) {
	d.failIf(d.isYes("row remapping", f.Remapping.child("remapped_row_failure").Text), remappingFailed)
	d.degradeIf(d.isYes("row remapping", f.Remapping.child("remapped_row_pending").Text), remappingPending)
	for _, name := range []string{"pending_retirement", "pending_blacklist"} {
		d.degradeIf(d.isYes("page retirement", f.Retirement.child(name).Text), retirementPending)
	}
	d.readECC(f.ECC)
	d.degradeIf(d.isYes("reset status", f.ResetRecommended), resetRecommended)

	d.readSlowdown(f)
}

func (d *smiDevice) readSlowdown(f smiFaults) {
	isActive := func(reason string) bool {
		return slices.ContainsFunc([]smiElement{f.ClockEvents.child("clocks_event_reason_" + reason), f.ClockThrottling.child("clocks_throttle_reason_" + reason)},
			func(e smiElement) bool {
				return d.healthField("clock slowdown", e.Text, oneOf("active", "not_active")) == "active"
			})
	}
	d.judgeSlowdown(isActive("hw_slowdown"), isActive("hw_thermal_slowdown") || isActive("hw_power_brake_slowdown"))
}

func (d *smiDevice) readECC(ecc smiElement) {
	volatile := ecc.child("volatile")
	counts := []string{volatile.child("double_bit").child("total").Text} // before Turing
	for _, e := range volatile.Children {
		if strings.Contains(e.XMLName.Local, "uncorrectable") {
			counts = append(counts, e.Text)
		}
	}
	for _, count := range counts {
		d.degradeIf(strings.Trim(d.healthField("ECC errors", count, isNumber), "0") != "", uncorrectableECC)
	}

	// As with NVML, only root may ask this.
	if threshold := ecc.child("aggregate").child("sram_threshold_exceeded").Text; !strings.Contains(threshold, "Insufficient Permissions") {
		d.failIf(d.isYes("SRAM errors", threshold), sramOverThreshold)
	}
	d.failIf(d.isYes("unrepairable memory", ecc.child("unrepairable_memory").Text), memoryUnrepairable)
	for _, name := range []string{"channel_repair_pending", "tpc_repair_pending"} {
		d.degradeIf(d.isYes("pending repairs", ecc.child(name).Text), repairPending)
	}
}

// healthField returns, in snake case, the value of a field that the GPU's health rests on, or "".
func (d *smiDevice) healthField(what, text string, valid func(string) bool) string {
	value, status := smiStatus(text, valid)
	if !d.evidence(what, status, smiCause(value, status)) {
		return ""
	}
	return snakeCase(value)
}

func (d *smiDevice) isYes(what, text string) bool {
	return d.healthField(what, text, oneOf("yes", "no")) == "yes"
}
