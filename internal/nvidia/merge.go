package nvidia

import (
	"cmp"
	"slices"
)

// slot is one place in the numbering, with what each side knows about it.
type slot struct {
	card   card
	answer *GPU
}

// merge lays the driver's answer over the kernel's list of cards.
func merge(k kernel, a answer, source Source) Report {
	report := Report{
		Source:        source,
		DriverVersion: cmp.Or(a.DriverVersion, k.driverVersion),
		CUDAVersion:   a.CUDAVersion,
		OnBus:         k.onBus,
		Warnings:      a.Warnings,
	}
	for _, s := range place(k.cards, a.GPUs) {
		gpu := GPU{Problem: s.card.whyUnusable()}
		if s.answer != nil {
			gpu = *s.answer
		}
		gpu.PCI, gpu.NUMANode = s.card.pci, s.card.numaNode
		gpu.Model, gpu.UUID = cmp.Or(gpu.Model, s.card.model), cmp.Or(gpu.UUID, s.card.uuid)
		s.card.judge(&gpu)
		report.GPUs = append(report.GPUs, gpu)
	}
	if len(report.GPUs) == 0 && k.driverLoaded {
		report.Warnings = append(report.Warnings, noUsableGPU)
	}
	return report
}

// place numbers GPUs by PCI address, counting every card that any layer knows.
func place(cards []card, answers []GPU) []slot {
	var slots []slot
	for _, c := range cards {
		slots = append(slots, slot{card: c})
	}
	for i, gpu := range answers {
		if gpu.PCI == "" {
			continue
		}
		at, found := slices.BinarySearchFunc(slots, gpu.PCI, func(s slot, pci string) int { return comparePCI(s.card.pci, pci) })
		if !found || slots[at].answer != nil {
			slots = slices.Insert(slots, at, slot{card: card{pci: gpu.PCI}})
		}
		slots[at].answer = &answers[i]
	}

	for i := range answers {
		if answers[i].PCI == "" {
			slots = placeWithoutAddress(slots, answers, i)
		}
	}
	return slots
}

// placeWithoutAddress gives answers[i], which is usually a lost GPU, a card that has no
// answer. It adds a slot only if there is none: the card has then left the kernel's lists.
func placeWithoutAddress(slots []slot, answers []GPU, i int) []slot {
	// The driver usually counts in PCI order, so start after the answer before this one.
	start := 0
	if i > 0 {
		start = 1 + slices.IndexFunc(slots, func(s slot) bool { return s.answer == &answers[i-1] })
	}
	for _, suits := range []func(card) bool{
		func(c card) bool { return c.uuid != "" && c.uuid == answers[i].UUID },
		func(c card) bool { return c.listed() && !c.setAside() },
		func(c card) bool { return !c.setAside() },
	} {
		for n := range slots {
			if s := &slots[(start+n)%len(slots)]; s.answer == nil && suits(s.card) {
				s.answer = &answers[i]
				return slots
			}
		}
	}
	for start < len(slots) && slots[start].card.setAside() {
		start++
	}
	return slices.Insert(slots, start, slot{answer: &answers[i]})
}
