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
		report.GPUs = append(report.GPUs, gpu)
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

	// A lost GPU cannot tell its address. The driver counts in PCI order too, so
	// it is the free card after the one before it, or else a card that has left
	// the kernel's lists.
	next := 0
	for i, gpu := range answers {
		if gpu.PCI != "" {
			next = 1 + slices.IndexFunc(slots, func(s slot) bool { return s.answer == &answers[i] })
			continue
		}
		for next < len(slots) && slots[next].card.setAside() {
			next++
		}
		if next == len(slots) || slots[next].answer != nil {
			slots = slices.Insert(slots, next, slot{})
		}
		slots[next].answer = &answers[i]
		next++
	}
	return slots
}
