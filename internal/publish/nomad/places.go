package nomad

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	nomadapi "github.com/hashicorp/nomad/api"

	"github.com/whorl-agent/whorl/internal/cordon"
)

const (
	// A group's places are one item of the variable with this prefix and its name.
	placesPrefix = "whorl/cordons/"
	placesItem   = "places"
)

// Group is "NAMESPACE/NAME". Neither can hold a slash.
func (s *scheduler) Group() string {
	return cmp.Or(s.settings.Namespace, nomadapi.DefaultNamespace) + "/" + s.settings.GroupName()
}

func variableOf(group string) (*nomadapi.Variable, need) {
	namespace, name, _ := strings.Cut(group, "/")
	right := fmt.Sprintf(`read, write and destroy on the variables "whorl/*" in the namespace %q, for max_cordoned`, namespace)
	return &nomadapi.Variable{Namespace: namespace, Path: placesPrefix + name}, need{right, "a variable"}
}

func (s *scheduler) Places(ctx context.Context, group string) (places cordon.Places, err error) {
	variable, need := variableOf(group)
	var stored *nomadapi.Variable
	err = s.call(need, func(client *nomadapi.Client) (err error) {
		options := reading(ctx)
		options.Namespace = variable.Namespace
		stored, _, err = client.Variables().Peek(variable.Path, options)
		return err
	})
	if err != nil || stored == nil {
		return places, err
	}
	if json.Unmarshal([]byte(stored.Items[placesItem]), &places) != nil {
		return cordon.Places{}, fmt.Errorf(`the Nomad variable %s is not whorl's list of cordoned nodes; remove it with "nomad var purge -namespace %s %[1]s"`,
			variable.Path, variable.Namespace)
	}
	places.Version = strconv.FormatUint(stored.ModifyIndex, 10)
	return places, nil
}

func (s *scheduler) SetPlaces(ctx context.Context, group string, places cordon.Places) error {
	variable, need := variableOf(group)
	text, err := json.Marshal(places)
	if err != nil {
		return err
	}
	variable.Items = nomadapi.VariableItems{placesItem: string(text)}
	// An index of zero asks that there be no such variable.
	if variable.ModifyIndex, err = strconv.ParseUint(cmp.Or(places.Version, "0"), 10, 64); err != nil {
		return err
	}
	var conflict bool
	err = s.call(need, func(client *nomadapi.Client) (err error) {
		options := writing(ctx)
		if options.Namespace = variable.Namespace; len(places.Holders) == 0 {
			_, err = client.Variables().CheckedDelete(variable.Path, variable.ModifyIndex, options)
		} else {
			_, _, err = client.Variables().CheckedUpdate(variable, options)
		}
		_, conflict = errors.AsType[nomadapi.ErrCASConflict](err)
		return err
	})
	if conflict {
		return fmt.Errorf("cannot write the Nomad variable %s: %w", variable.Path, cordon.ErrConflict)
	}
	return err
}

// Count leaves out nodes that are down. Nomad lists them for a day, and they take no work.
func (s *scheduler) Count(ctx context.Context, member string) (int, error) {
	filter := fmt.Sprintf(`%q in Meta and Meta.%[1]s == %q and Status != %q`, memberKey, member, nomadapi.NodeStatusDown)
	listed, err := s.listNodes(ctx, "node:write", filter)
	return len(listed), err
}

func (s *scheduler) Exists(ctx context.Context, id string) (bool, error) {
	node, err := s.readNode(ctx, id, 0)
	return node != nil, err
}
