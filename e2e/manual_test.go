package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/whorl-agent/whorl/client"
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

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	pages := manualPaths(t)
	linked := map[string]bool{"../README.md": true}
	for _, page := range pages {
		for _, match := range regexp.MustCompile(`\]\(([^)\s]+)\)`).FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			path, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			linked[target] = linked[target] || target != page
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s, but that page's anchors are %v", page, match[1], anchors(t, target))
			}
		}
	}
	for _, page := range pages {
		if strings.HasPrefix(page, "../docs/") && !linked[page] {
			t.Errorf("no other page links to %s", page)
		}
	}
}

func TestEveryBuiltInSourceHasAPage(t *testing.T) {
	t.Parallel()
	var node client.Node
	testenv.Must(t, json.Unmarshal([]byte(newMachine(t).spawn("fingerprint", "-json").exits(0).stdout.String()), &node))
	if len(node.Fingerprinters) == 0 {
		t.Fatal("whorl fingerprint names no source")
	}
	for name := range node.Fingerprinters {
		if _, err := os.Stat("../docs/reference/sources/" + name + ".md"); err != nil {
			t.Errorf("the source %s has no page: %v", name, err)
		}
	}
}

// prose is a page without its code blocks, whose comments look like headings.
func prose(t *testing.T, page string) string {
	return regexp.MustCompile("(?ms)^ *```.*?^ *```").ReplaceAllString(testenv.Read(t, page), "")
}

// anchors names a page's headings as GitHub does.
func anchors(t *testing.T, page string) []string {
	var names []string
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(prose(t, page), -1) {
		name := regexp.MustCompile(`[^\pL\pN _-]`).ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}

func manualPaths(t *testing.T) []string {
	paths, _ := filepath.Glob("../*.md")
	for _, dir := range []string{"../docs", "../examples"} {
		testenv.Must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if filepath.Ext(path) == ".md" {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths
}

func manualPages(t *testing.T) []string {
	var pages []string
	for _, path := range manualPaths(t) {
		pages = append(pages, testenv.Read(t, path))
	}
	return pages
}
