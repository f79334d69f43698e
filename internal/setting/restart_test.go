package setting

import (
	"reflect"
	"regexp"
	"slices"
	"testing"
	"time"
)

func TestEverySettingReloadsOrNeedsARestart(t *testing.T) {
	valid := regexp.MustCompile(`^(reload|(with-)?restart,\S+)$`)
	var check func(path string, block reflect.Type)
	check = func(path string, block reflect.Type) {
		for field := range block.Fields() {
			if change := field.Tag.Get("change"); change == "" && field.Type.Kind() == reflect.Struct {
				check(path+field.Name+".", field.Type)
			} else if !valid.MatchString(change) {
				t.Errorf(`%s%s needs the tag change:"reload" or change:"restart,NAME"`, path, field.Name)
			}
		}
	}
	check("", reflect.TypeFor[All]())
}

func TestKeepUntilRestart(t *testing.T) {
	running := All{StateDir: "/a", API: API{Listen: "a:1", TokenFile: "/a"}}
	next := All{StateDir: "/b", Name: "b", API: API{Listen: "a:1", TokenFile: "/b"}, Fleet: Fleet{LeaseTTL: time.Hour, AllowRollouts: true}}
	names := KeepUntilRestart(&running, &next)
	want := All{StateDir: "/a", Name: "b", API: API{Listen: "a:1", TokenFile: "/b"}, Fleet: Fleet{AllowRollouts: true}}
	if !slices.Equal(names, []string{"state_dir", "fleet.lease_ttl"}) || !reflect.DeepEqual(next, want) {
		t.Errorf("kept %q, leaving %+v", names, next)
	}

	next.API.Listen = "b:1"
	if names := KeepUntilRestart(&running, &next); !slices.Equal(names, []string{"api.listen", "api.token_file"}) || next.API != running.API {
		t.Errorf("kept %q, leaving %+v", names, next.API)
	}
}
