package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	upgradeSamples = 10
	whorlAddress   = "127.0.0.1:4650"
	pollPause      = time.Millisecond
)

// outages are what a polling client saw, over several upgrades or restarts.
type outages struct {
	gaps             samples
	requests, failed int
}

func measureUpgrade(b *bench) error {
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	upgrades, err := b.pollUpgrades(s)
	if err != nil {
		return err
	}
	var restarts outages
	if b.nomad != "" {
		if restarts, err = b.pollNomadRestarts(s); err != nil {
			return err
		}
	}
	b.comparisonTable(timeColumns)
	b.compare("Longest gap between answers", comparison{upgrades.gaps, restarts.gaps}, 1)
	b.table("Measure", "whorl", "Nomad", "Target", "Result")
	b.row("Failed requests", upgrades.failures(), restarts.failures(), "none", b.judge("Failed requests in an upgrade", upgrades.failed == 0))
	return nil
}

func (b *bench) pollUpgrades(s *site) (outages, error) {
	var o outages
	w, err := b.startWhorl(s, "whorl", fmt.Sprintf("api { listen = %q }", whorlAddress))
	if err != nil {
		return o, err
	}
	defer w.close()
	active, err := activePID(w)
	if err != nil {
		return o, err
	}
	// The successors hold the first agent's log open, so it ends only with the last.
	defer func() { _ = syscall.Kill(active, syscall.SIGKILL) }()

	upgrade := func() error {
		if out, err := exec.Command(b.whorl, "upgrade", "-address", "unix://"+w.socket).CombinedOutput(); err != nil {
			return w.explain(fmt.Errorf("%w: %s", err, out))
		}
		old := active
		next, err := activePID(w)
		if err != nil || next == old {
			return w.explain(errors.Join(errors.New("no new agent took over"), err))
		}
		active = next
		return w.until(func() error {
			if fields, err := statFields(old); err == nil && fields[0] != "Z" {
				return errors.New("the old agent has not exited")
			}
			return nil
		})
	}
	for range upgradeSamples {
		if err := o.pollAcross("http://"+whorlAddress+"/v1/node", upgrade); err != nil {
			return o, err
		}
	}
	return o, nil
}

func activePID(w *whorl) (int, error) {
	line, err := os.ReadFile(strings.TrimSuffix(w.socket, ".sock") + ".pid")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(bytes.TrimSpace(line)))
}

func (b *bench) pollNomadRestarts(s *site) (outages, error) {
	var o outages
	n, err := b.startNomad(s, "nomad", "info")
	if err != nil {
		return o, err
	}
	restart := func() error {
		// Not terminate, since Nomad's exit status after SIGTERM is 1.
		if err := n.stop(); err != nil {
			return err
		}
		n, err = b.startNomad(s, "nomad", "info")
		return err
	}
	for range upgradeSamples {
		if err := o.pollAcross(nomadHealth, restart); err != nil {
			return o, err
		}
	}
	n.kill()
	return o, nil
}

// pollAcross asks for a URL from before a change until after it. Each request has a
// new connection, so the HTTP client never hides a failure by trying again.
func (o *outages) pollAcross(url string, change func() error) error {
	web := &http.Client{Timeout: waitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	if !answers(web, url) {
		return fmt.Errorf("%s does not answer before the change", url)
	}
	polling, stop := context.WithCancelCause(context.Background())
	go func() {
		time.Sleep(changeGap)
		err := change()
		time.Sleep(changeGap)
		stop(err)
	}()

	var longest time.Duration
	for last := time.Now(); polling.Err() == nil; time.Sleep(pollPause) {
		o.requests++
		answered := answers(web, url)
		longest = max(longest, time.Since(last))
		if answered {
			last = time.Now()
		} else {
			o.failed++
		}
	}
	o.gaps = append(o.gaps, milliseconds(longest))
	if err := context.Cause(polling); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func answers(web *http.Client, url string) bool {
	response, err := web.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}

func (o *outages) failures() string {
	if o.requests == 0 {
		return "-"
	}
	return fmt.Sprintf("%d of %d", o.failed, o.requests)
}
