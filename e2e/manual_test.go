package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestEveryExampleInTheManualLoads(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	checked := 0
	for _, match := range regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(strings.Join(manualPages(t), "\n"), -1) {
		switch example := m.write("example.hcl", match[1]); {
		case strings.HasPrefix(match[1], "package "):
			m.whorl(0, "rollout", "apply", "-dry-run", example)
		case regexp.MustCompile(`(?m)^(job|constraint|node|group)\b`).MatchString(match[1]): // Nomad's own
			continue
		default:
			if warnings := m.spawn("validate", "-config", example).exits(0).stderr.String(); warnings != "" {
				t.Errorf("%s\n%s", match[1], warnings)
			}
		}
		checked++
	}
	if checked < 5 {
		t.Errorf("only %d examples were found", checked)
	}
}

func manualPages(t *testing.T) []string {
	var pages []string
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md", "../docs/*/*/*.md"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			pages = append(pages, testenv.Read(t, path))
		}
	}
	return pages
}
