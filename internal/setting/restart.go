package setting

import (
	"reflect"
	"strings"
)

// KeepUntilRestart puts back in next the settings that a running agent cannot
// change, and names those that differed.
func KeepUntilRestart(running, next *All) []string {
	return keep(reflect.ValueOf(running).Elem(), reflect.ValueOf(next).Elem())
}

func keep(running, next reflect.Value) (names []string) {
	for i := range running.NumField() {
		was, is := running.Field(i), next.Field(i)
		switch change, name, _ := strings.Cut(running.Type().Field(i).Tag.Get("change"), ","); {
		case change == "":
			names = append(names, keep(was, is)...)
		// "with-restart" reloads, unless an earlier setting of its block needs a restart.
		case change == "restart", change == "with-restart" && len(names) > 0:
			if !reflect.DeepEqual(was.Interface(), is.Interface()) {
				names = append(names, name)
				is.Set(was)
			}
		}
	}
	return names
}
