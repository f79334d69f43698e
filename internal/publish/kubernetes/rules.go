package kubernetes

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/whorl-agent/whorl/internal/nfd"
	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/retry"
)

const (
	ruleVersion = "nfd.k8s-sigs.io/v1alpha1"
	rulesPath   = "apis/" + ruleVersion + "/nodefeaturerules"
	ruleRights  = `the verbs "list" and "watch" on "nodefeaturerules" in the API group "nfd.k8s-sigs.io", which the chart's nfd.enabled grants`

	maxRuleObjects = 1000
	// maxRuleBytes leaves room in maxReply for metadata, in which kubectl keeps a copy of each object.
	maxRuleBytes = 2 << 20

	ruleListTimeout = 30 * time.Second
	// maxRuleRetry is also how long a new CRD can go unseen.
	maxRuleRetry = 30 * time.Second
)

var _ nfd.RuleWatcher = WatchRules

// WatchRules is an [nfd.RuleWatcher]. Of an object's metadata it keeps only the name.
func WatchRules(ctx context.Context, kubeconfig string, saw func(objects map[string][]byte, err error)) {
	w := ruleWatcher{client: apiClient{kubeconfig: kubeconfig}, saw: saw}
	defer w.client.Close()
	backoff := retry.Backoff{First: time.Second, Max: maxRuleRetry}
	for {
		began := time.Now()
		err := w.listAndWatch(ctx)
		if err != nil && ctx.Err() == nil {
			w.failed = true
			saw(nil, fmt.Errorf("cannot read the cluster's NodeFeatureRules: %w", err))
		}
		if time.Since(began) > time.Minute {
			backoff.Reset()
		}
		asked, _ := errors.AsType[reconcile.RetryAfter](err)
		if !retry.Sleep(ctx, max(backoff.Next(), min(asked.Wait, minWatch))) {
			return
		}
	}
}

type ruleWatcher struct {
	client apiClient
	saw    func(map[string][]byte, error)
	// reported is what saw was last given, and nil at first.
	reported ruleObjects
	// failed is set while the last thing that saw was given is an error.
	failed bool
}

// ruleObject is the part of a NodeFeatureRule that is handed on.
type ruleObject struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec json.RawMessage `json:"spec,omitzero"`
}

// ruleObjects are JSON, by name.
type ruleObjects map[string][]byte

func (all ruleObjects) put(object ruleObject) (err error) {
	object.APIVersion, object.Kind = ruleVersion, "NodeFeatureRule"
	all[object.Metadata.Name], err = json.Marshal(object)
	return err
}

func tooManyRules() error {
	return fmt.Errorf("there are more than the limit of %d; merge or delete some", maxRuleObjects)
}

// checkLimits refuses all or none, since the rules that were left out would lose their outputs.
func (all ruleObjects) checkLimits() error {
	size, largest := 0, ""
	for name, text := range all {
		size += len(text)
		if more := len(text) - len(all[largest]); more > 0 || more == 0 && name < largest {
			largest = name
		}
	}
	switch {
	case len(all) > maxRuleObjects:
		return tooManyRules()
	case size > maxRuleBytes:
		return fmt.Errorf("they come to more than the limit of %d MiB; shorten or delete some, such as the largest, %q", maxRuleBytes>>20, largest)
	}
	return nil
}

// report passes on a change. Only with working set does it also tell that an error is
// over, so that a list that works before a watch that does not is one lasting error.
func (w *ruleWatcher) report(objects ruleObjects, working bool) {
	if w.reported == nil || !maps.EqualFunc(objects, w.reported, bytes.Equal) || working && w.failed {
		w.reported, w.failed = maps.Clone(objects), false
		w.saw(maps.Clone(objects), nil)
	}
}

func (w *ruleWatcher) listAndWatch(ctx context.Context) error {
	if err := w.client.connect(); err != nil {
		return err
	}
	objects, version, err := w.list(ctx)
	// An API server that has just started can answer 404 for a CRD that it has yet to load, and
	// so can a proxy. The answer counts only if it comes after the server has said that it is ready.
	if isNotServed(err) {
		if err := w.checkReady(ctx); err != nil {
			return err
		}
		if objects, version, err = w.list(ctx); isNotServed(err) {
			w.report(ruleObjects{}, true)
			return nil
		}
	}
	if err != nil {
		return err
	}
	w.report(objects, false)
	return w.watch(ctx, objects, version)
}

func isNotServed(err error) bool {
	refused, _ := errors.AsType[refusedError](err)
	return refused.code == http.StatusNotFound
}

func (w *ruleWatcher) checkReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, ruleListTimeout)
	defer cancel()
	reply, err := w.client.send(ctx, request{method: http.MethodGet, path: "readyz", accept: "*/*"})
	if isMissingRight(err) {
		return fmt.Errorf(`%w; whorl needs the verb "get" on the URL "/readyz", to tell that the CRD is not installed`, err)
	} else if err != nil {
		return fmt.Errorf("the API server does not serve them, and does not say that it is ready: %w", err)
	}
	if string(bytes.TrimSpace(reply)) != "ok" {
		return w.client.unexpected(`"ok" at /readyz`)
	}
	return nil
}

// list names no resourceVersion, so that a server whose cache is behind cannot bring old rules back.
func (w *ruleWatcher) list(ctx context.Context) (objects ruleObjects, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, ruleListTimeout)
	defer cancel()
	p, err := getPage[ruleObject](ctx, &w.client, request{
		method: http.MethodGet, path: rulesPath, query: url.Values{"limit": {strconv.Itoa(maxRuleObjects + 1)}}, right: ruleRights,
	})
	switch {
	case errors.Is(err, errTooLarge):
		return nil, "", fmt.Errorf("with their metadata they come to more than the limit of %d MiB; shorten or delete some", maxReply>>20)
	case err != nil:
		return nil, "", err
	case p.Metadata.Continue != "":
		return nil, "", tooManyRules()
	}
	objects = ruleObjects{}
	for _, object := range p.Items {
		if err := objects.put(object); err != nil {
			return nil, "", err
		}
	}
	return objects, p.Metadata.ResourceVersion, objects.checkLimits()
}

// watch returns no error when the stream ends, breaks or expires. The list that follows tells whether anything is wrong.
func (w *ruleWatcher) watch(ctx context.Context, objects ruleObjects, version string) error {
	limit := minWatch + rand.N(minWatch)
	ctx, cancel := context.WithTimeout(ctx, limit+time.Minute)
	defer cancel()
	body, err := w.client.open(ctx, request{
		method: http.MethodGet, path: rulesPath, right: ruleRights,
		query: url.Values{"watch": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {strconv.Itoa(int(limit.Seconds()))}},
	})
	if err != nil {
		return err
	}
	defer body.Close()
	w.report(objects, true)
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReply)
	for lines.Scan() {
		var change struct {
			Type   string
			Object ruleObject
		}
		// An ERROR event has a Status, which has no name.
		if readable := json.Unmarshal(lines.Bytes(), &change) == nil; !readable || change.Object.Metadata.Name == "" {
			break
		}
		if change.Type == "DELETED" {
			delete(objects, change.Object.Metadata.Name)
		} else if err := objects.put(change.Object); err != nil {
			return err
		}
		if err := objects.checkLimits(); err != nil {
			return err
		}
		w.report(objects, true)
	}
	return nil
}
