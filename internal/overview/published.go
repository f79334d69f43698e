package overview

import (
	"strconv"
	"strings"

	"github.com/whorl-agent/whorl/internal/rules"
)

// NothingPublished is the Error of a scheduler's node that has no fact of whorl's.
const NothingPublished = "whorl has published no facts on this node"

const failingKey = "conditions.failing"

// AssessPublished is [Node.Assess] for a scheduler's node, whose config may hold back any fact.
func (n Node) AssessPublished() Node {
	if len(n.Facts) == 0 {
		n.Error = NothingPublished
	}
	judged, failing := false, 0
	for key, value := range n.Facts {
		if strings.HasPrefix(key, "condition.") && strings.HasSuffix(key, ".state") {
			switch rules.State(value) {
			case rules.Failing:
				judged, failing = true, failing+1
			case rules.Passing, rules.Unknown:
				judged = true
			}
		}
	}
	counted, _ := strconv.Atoi(n.Facts[failingKey]) // none is zero
	if judged {
		n.Facts[failingKey] = strconv.Itoa(max(failing, counted))
	}
	if n = n.Assess(); counted > 0 && (n.Health == Fit || n.Health == Unknown) {
		n.Health = Failing
	}
	return n
}
