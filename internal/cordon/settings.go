package cordon

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/hclfile"
	"github.com/whorl-agent/whorl/internal/setting"
)

// Settings are those that every scheduler's publish block has. The block embeds them, so
// their zero value is the default.
type Settings struct {
	MaxCordoned Cap    `json:"-"`
	CordonGroup string `json:"cordon_group,omitzero"`
	// Namespace is empty for the scheduler's default.
	Namespace string `json:"namespace,omitzero"`
}

// Fields decode the settings.
func (s *Settings) Fields() hclfile.Fields {
	return hclfile.Fields{
		"max_cordoned": hclfile.Parsed(&s.MaxCordoned, parseCap),
		"cordon_group": hclfile.Parsed(&s.CordonGroup, parseGroup),
		"namespace":    setting.Identifier(&s.Namespace),
	}
}

// GroupName is cordon_group, with its default.
func (s Settings) GroupName() string { return cmp.Or(s.CordonGroup, "default") }

// parseGroup accepts what both schedulers take in an object's name and in a label.
func parseGroup(text string) (string, error) {
	if !setting.MadeOf(text, setting.LowerAndDigits+"-") || text != strings.Trim(text, "-") || len(text) > 40 {
		return "", fmt.Errorf(`cannot be %q; write up to 40 lower-case letters, digits and inner dashes, such as "gpu-pool"`, text)
	}
	return text, nil
}

// Cap is the setting max_cordoned. The zero value is its default.
type Cap struct {
	set       bool
	count     int
	isPercent bool
	percent   float64
}

func (c Cap) orDefault() Cap {
	if !c.set {
		return Cap{set: true, isPercent: true, percent: 10}
	}
	return c
}

func parseCap(text string) (Cap, error) {
	number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	if percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64); isPercent && err == nil && percent > 0 && percent <= 100 {
		return Cap{set: true, isPercent: true, percent: percent}, nil
	}
	if count, err := strconv.Atoi(number); !isPercent && err == nil && count >= 0 {
		return Cap{set: true, count: count}, nil
	}
	return Cap{}, fmt.Errorf(`cannot be %q; write a number of nodes, or a percentage above 0 such as "10%%"`, text)
}

func (c Cap) unlimited() bool { return c.isPercent && c.percent == 100 }

func (c Cap) needsCount() bool { return c.orDefault().isPercent }

// of returns how many of a group's members may be cordoned.
func (c Cap) of(members int) int {
	if c = c.orDefault(); !c.isPercent {
		return c.count
	}
	// The margin keeps 0.29% of 10,000 from rounding down to 28.
	return max(1, int(c.percent*float64(members)/100+1e-9))
}

func (c Cap) String() string {
	if c = c.orDefault(); c.isPercent {
		return fmt.Sprint(c.percent, "%")
	}
	return strconv.Itoa(c.count)
}
