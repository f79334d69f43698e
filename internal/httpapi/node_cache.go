package httpapi

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/whorl-agent/whorl/client"
)

// nodeCache encodes a snapshot once, however many readers were waiting for it, and of its facts only
// those that differ from the last one's.
type nodeCache struct {
	mu         sync.Mutex
	node       *client.Node
	publishers map[string]client.PublisherStatus
	facts      []encodedFact // in key order
	body       []byte
}

type encodedFact struct {
	key    string
	member []byte // "key":"value"
}

func (c *nodeCache) of(node *client.Node, publishers map[string]client.PublisherStatus) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.node == node && reflect.DeepEqual(c.publishers, publishers) {
		return c.body
	}
	var before map[string]string
	if c.node != nil {
		before = c.node.Attributes
	}
	c.update(client.Diff(before, node.Attributes))

	rest := *node
	rest.Attributes, rest.Publishers = map[string]string{}, publishers
	// No string can hold this text, since its quotes would be escaped.
	const opening = `"attributes":{`
	head, tail, _ := bytes.Cut(encode(rest), []byte(opening))
	body := append(append(make([]byte, 0, len(c.body)+1024), head...), opening...)
	for i, fact := range c.facts {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, fact.member...)
	}
	body = append(body, tail...)
	c.node, c.publishers, c.body = node, publishers, body
	return c.body
}

// update takes changes in key order.
func (c *nodeCache) update(changes []client.Change) {
	if len(changes) == 0 {
		return
	}
	rest, facts := c.facts, make([]encodedFact, 0, len(c.facts)+len(changes))
	for _, change := range changes {
		at, found := slices.BinarySearchFunc(rest, change.Key, func(f encodedFact, key string) int { return strings.Compare(f.key, key) })
		if facts, rest = append(facts, rest[:at]...), rest[at:]; found {
			rest = rest[1:]
		}
		if change.New != nil {
			key, _ := json.Marshal(change.Key)
			value, _ := json.Marshal(*change.New)
			facts = append(facts, encodedFact{change.Key, slices.Concat(key, []byte(":"), value)})
		}
	}
	facts = append(facts, rest...)
	c.facts = facts
}
