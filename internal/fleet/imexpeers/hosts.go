package imexpeers

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

const (
	beginMarker = "# BEGIN whorl IMEX peers"
	endMarker   = "# END whorl IMEX peers"
	namePrefix  = "whorl-imex-"
	// emptySlotAddress gives an empty slot's name an address, or the daemon would flood DNS with queries for it.
	emptySlotAddress = "127.0.0.2"
	// maxPaddingLine is well within the 512 bytes that musl reads of a line.
	maxPaddingLine = 256
)

func slotName(slot int) string { return fmt.Sprintf("%s%04d", namePrefix, slot) }

func isSlotName(name string) bool {
	slot, err := strconv.Atoi(strings.TrimPrefix(name, namePrefix))
	return err == nil && name == slotName(slot)
}

// withBlock returns a hosts file with whorl's block in place, and whether a slot
// gained or changed its address. A line is whorl's by its content rather than by
// its position, so a lost marker cannot cost anyone else's lines.
func withBlock(hosts string, addresses []string) (string, bool) {
	var before, after strings.Builder
	held, others := map[string]string{}, &before
	// Blank lines after a slot's are padding if the end marker follows them.
	var blanks strings.Builder
	afterSlot := false
	for line := range strings.Lines(hosts) {
		fields, text := strings.Fields(line), strings.TrimSpace(line)
		if text == "" && afterSlot {
			blanks.WriteString(line)
			continue
		}
		if text != endMarker {
			others.WriteString(blanks.String())
		}
		blanks.Reset()
		switch afterSlot = len(fields) == 2 && isSlotName(fields[1]) && text[0] != '#'; {
		case afterSlot:
			held[fields[1]], others = fields[0], &after
		case text == beginMarker || text == endMarker:
			others = &after
		default:
			others.WriteString(line)
		}
	}
	others.WriteString(blanks.String())

	if text := before.String(); text != "" && !strings.HasSuffix(text, "\n") {
		before.WriteString("\n")
	}
	gained := false
	before.WriteString(beginMarker + "\n")
	for slot, address := range addresses {
		gained = gained || address != "" && address != held[slotName(slot)]
		fmt.Fprintf(&before, "%s\t%s\n", cmp.Or(address, emptySlotAddress), slotName(slot))
	}
	return before.String() + endMarker + "\n" + after.String(), gained
}

// padded lengthens the result of withBlock to size, with blank lines at the end of the block.
func padded(hosts string, size int) string {
	var padding strings.Builder
	for missing := size - len(hosts); missing > 0; missing -= maxPaddingLine {
		padding.WriteString(strings.Repeat(" ", min(missing, maxPaddingLine)-1) + "\n")
	}
	const end = endMarker + "\n"
	return strings.Replace(hosts, "\n"+end, "\n"+padding.String()+end, 1)
}
