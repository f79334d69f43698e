package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/whorl-agent/whorl/internal/cordon"
)

// pod is the part of a Pod that says whether it must leave.
type pod struct {
	Metadata struct {
		Name, Namespace, UID, DeletionTimestamp string
		Annotations                             struct {
			Mirror *string `json:"kubernetes.io/config.mirror"`
		}
		OwnerReferences []owner
	}
	Spec   struct{ Tolerations []toleration }
	Status struct{ Phase string }
}

type owner struct {
	Kind       string
	Controller bool
}

type toleration struct{ Key, Operator, Value, Effect string }

func (t toleration) covers(taint taint) bool {
	return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
		(t.Operator == "Exists" || cmp.Or(t.Operator, "Equal") == "Equal" && t.Value == taint.Value)
}

// mustLeave is false for a pod that would only come back, and for one that has ended.
func (p pod) mustLeave(taints []taint) bool {
	if p.Metadata.Annotations.Mirror != nil || slices.Contains(p.Metadata.OwnerReferences, owner{"DaemonSet", true}) ||
		p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" {
		return false
	}
	return slices.ContainsFunc(taints, func(t taint) bool {
		return !slices.ContainsFunc(p.Spec.Tolerations, func(tolerated toleration) bool { return tolerated.covers(t) })
	})
}

type eviction struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	DeleteOptions deleteOptions `json:"deleteOptions"`
}

// Evict asks once for each pod. One that cannot be evicted keeps no other on the node.
func (s *scheduler) Evict(ctx context.Context, keys []string) (done bool, err error) {
	var taints []taint
	for _, key := range keys {
		if at := findCordon(s.node.Spec.Taints, cmp.Or(key, s.settings.defaultTaint())); at >= 0 {
			taints = append(taints, s.node.Spec.Taints[at])
		}
	}
	if len(taints) == 0 {
		return true, nil
	}
	pods, err := list[pod](ctx, &s.client.apiClient, request{
		method: http.MethodGet, path: "api/v1/pods",
		query: url.Values{"fieldSelector": {"spec.nodeName=" + s.client.name}, "limit": {"100"}},
		right: `the verb "list" on "pods", to evict them`,
	})
	if err != nil {
		return false, err
	}
	pods = slices.DeleteFunc(pods, func(p pod) bool { return !p.mustLeave(taints) })
	var blocked []string
	for _, p := range pods {
		if p.Metadata.DeletionTimestamp != "" {
			continue
		}
		failure := s.evict(ctx, p)
		if refused, _ := errors.AsType[refusedError](failure); refused.budget != "" {
			blocked = append(blocked, fmt.Sprintf("%s/%s (%s)", p.Metadata.Namespace, p.Metadata.Name, refused.budget))
		} else {
			err = cmp.Or(err, failure)
		}
	}
	if err == nil && len(blocked) > 0 {
		err = describeBlocked(blocked)
	}
	return len(pods) == 0, err
}

// describeBlocked names only the first pod, to keep "whorl explain" on one screen.
func describeBlocked(pods []string) cordon.Blocked {
	text := "a disruption budget blocks the eviction of the pod " + pods[0]
	if len(pods) > 1 {
		text += fmt.Sprintf(" and of %d more", len(pods)-1)
	}
	return cordon.Blocked(text + "; whorl keeps asking, so add a replica elsewhere or relax the budget")
}

func (s *scheduler) evict(ctx context.Context, p pod) error {
	// The uid spares a StatefulSet's next pod, which has the same name on another node.
	e := eviction{APIVersion: "policy/v1", Kind: "Eviction", DeleteOptions: deleteOptions{preconditions{UID: p.Metadata.UID}}}
	e.Metadata.Name = p.Metadata.Name
	_, err := sendObject(ctx, &s.client.apiClient, request{
		method: http.MethodPost,
		path:   fmt.Sprintf("api/v1/namespaces/%s/pods/%s/eviction", url.PathEscape(p.Metadata.Namespace), url.PathEscape(p.Metadata.Name)),
		right:  `the verb "create" on "pods/eviction"`,
	}, e)
	if err == nil || isConflict(err) || isNotFound(err, "pods") {
		return nil
	}
	return fmt.Errorf("pod %s/%s: %w", p.Metadata.Namespace, p.Metadata.Name, err)
}
