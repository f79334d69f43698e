package httpapi

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/whorl-agent/whorl/client"
)

func TestTheCachedReplyIsThatOfAWholeEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{"", "a", "a.b", "b", "<é>\n", `"attributes":{`, `\`, "z"}
	text := func() string { return texts[random.IntN(len(texts))] }
	var cache nodeCache
	facts := map[string]string{}
	for index := range uint64(2000) {
		facts = maps.Clone(facts)
		for range random.IntN(4) {
			facts[text()] = text()
			delete(facts, text())
			delete(facts, text())
		}
		node := client.Node{Name: text(), Index: index, Attributes: facts, Publishers: map[string]client.PublisherStatus{text(): {}}}
		if got, want := string(cache.of(&node, node.Publishers)), string(encode(node)); got != want {
			t.Fatalf("got %s\nwant %s", got, want)
		}
	}
}
