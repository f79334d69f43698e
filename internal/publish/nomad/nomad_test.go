package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/whorl-agent/whorl/internal/reconcile"
	"github.com/whorl-agent/whorl/internal/testenv"
)

func TestNomadNames(t *testing.T) {
	for key, want := range map[string]string{
		"gpu.0.model":       "whorl.gpu._0.model",
		"cni.10-net.ready":  "whorl.cni._10-net.ready",
		"unique.gpu.0.uuid": "unique.whorl.gpu._0.uuid",
		"\U00013D6D.\u1CF2": "whorl._._",
		"unique":            "whorl.unique",
		"a.unique.b":        "whorl.a.unique.b",
		"a/b c.-d":          "whorl.a_b_c._d",
		".a..":              "whorl._.a._._",
		"größe.日本.€":        "whorl.größe.日本._",
		"\uFEFFa.b\xff.c\n": "whorl._a.b_.c_",
	} {
		if got := (nomad{}).Name(key); got != want {
			t.Errorf("name(%q) = %q, want %q", key, got, want)
		}
	}
	if got := (nomad{}).Value("a\xffb"); got != "a\uFFFDb" {
		t.Errorf("a value that is not UTF-8 became %q", got)
	}
}

func TestNomadLeavesOutPrefixes(t *testing.T) {
	pruned := nomad{}.Prune(map[string]string{"w.a": "", "w.a-b": "", "w.a.b": "", "w.a.b.c.d": "", "w.ab": ""})
	if diff := cmp.Diff([]string{"w.a", "w.a.b"}, slices.Sorted(maps.Keys(pruned))); diff != "" {
		t.Error(diff)
	}
}

func TestNomadFailures(t *testing.T) {
	const token = "5ecret-t0ken"
	tokenFile := testenv.Write(t, filepath.Join(t.TempDir(), "token"), token+"\n")
	for want, answer := range map[string]http.HandlerFunc{
		`500 Internal Server Error from Nomad at URL: "bad (token)\x1b"`: func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, "bad "+r.Header.Get("X-Nomad-Token")+"\x1b", http.StatusInternalServerError)
		},
		"307 Temporary Redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		},
		"is not node metadata":     func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<html>") },
		"it closed the connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		server := httptest.NewServer(answer)
		target := newNomad(block{Address: server.URL, TokenFile: tokenFile})
		_, first := target.Held(t.Context())
		_, second := target.Held(t.Context())
		server.Close()
		text := fmt.Sprint(first)
		if !strings.Contains(text, strings.Replace(want, "URL", server.URL, 1)) || strings.Contains(text, token) || text != fmt.Sprint(second) {
			t.Errorf("got %q and then %q, want %q both times and no token", first, second, want)
		}
	}
}

func TestNomadSaysWhenToComeBack(t *testing.T) {
	for header, want := range map[string]time.Duration{"7": 7 * time.Second, "": 0, "-1": 0, "soon": 0} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", header)
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		_, err := newNomad(block{Address: server.URL}).Held(t.Context())
		server.Close()
		if asked, _ := errors.AsType[reconcile.RetryAfter](err); asked.Wait != want || !strings.Contains(fmt.Sprint(err), "429") {
			t.Errorf("Retry-After %q: got %v with a wait of %s, want %s", header, err, asked.Wait, want)
		}
	}
}

func TestNomadOnASilentSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	testenv.Must(t, err)
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := newNomad(block{Address: "unix://" + path}).Held(ctx); !strings.Contains(fmt.Sprint(err), "no answer") {
		t.Errorf("got %v, want a timeout", err)
	}
}

func TestNomadWithBadFiles(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	dir := t.TempDir()
	fifo, junk := filepath.Join(dir, "fifo"), testenv.Write(t, filepath.Join(dir, "junk"), "junk")
	testenv.Must(t, syscall.Mkfifo(fifo, 0o600))
	for want, settings := range map[string]block{
		"token_file: " + dir:   {TokenFile: filepath.Join(dir, "missing")},
		fifo:                   {TLSCAFile: fifo},
		junk + " holds no PEM": {TLSCAFile: junk},
		"set both":             {TLSCertFile: junk},
	} {
		settings.Address = server.URL
		if _, err := newNomad(settings).Held(t.Context()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
