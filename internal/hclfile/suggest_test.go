package hclfile

import "testing"

func TestNearMiss(t *testing.T) {
	choices := []string{"name", "meta", "ui", "cni_path", "cni_config_dir", "datacenter", "log_file", "log_level"}
	for word, want := range map[string]string{
		"naem": "name", "metas": "meta", "cniPath": "cni_path", "cni-path": "cni_path",
		"cni_conf_dir": "cni_config_dir", "datacentre": "datacenter", "loglevel": "log_level",
		"id": "", "game_on": "", "daemon": "", "imex": "", "fleet": "", "": "",
	} {
		if got, found := NearMiss(word, choices); got != want || found != (want != "") {
			t.Errorf("NearMiss(%q) = %q, %v; want %q", word, got, found, want)
		}
	}
}
