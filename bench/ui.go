package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"time"

	"github.com/chromedp/chromedp"
)

const (
	maxOverview   = 3 * time.Second
	maxFilter     = 300 * time.Millisecond
	filterSamples = 10
)

// untilDrawn is a promise that is kept one frame after a JavaScript expression is true.
const untilDrawn = `new Promise((drawn) => { const check = () => requestAnimationFrame((%s) ? () => setTimeout(drawn, 0, true) : check); check(); })`

// measurePage times "whorl ui" in Chromium, up to the frame that shows the answer.
func measurePage(b *bench) error {
	for _, program := range []string{"etcd", "chromium"} {
		if path, _ := exec.LookPath(program); path == "" {
			b.printf("\nNot measured: %s is not on PATH.\n", program)
			return nil
		}
	}
	s, err := b.newSite(usualNetworks)
	if err != nil {
		return err
	}
	etcd, err := startEtcd(1)
	if err != nil {
		return err
	}
	defer etcd.kill()
	w, err := b.startWhorl(s, "viewer", fmt.Sprintf("name = \"viewer\"\nfleet { endpoints = [%q] }", etcd.endpoints[0]))
	if err != nil {
		return err
	}
	defer w.close()
	node, err := w.node()
	if err != nil {
		return err
	}
	if _, err := etcd.putRecords(node.Attributes); err != nil {
		return err
	}
	browser, stop, err := startBrowser()
	if err != nil {
		return err
	}
	defer stop()
	ui, err := launch(b.whorl, "ui", "-address", "unix://"+w.socket)
	if err != nil {
		return err
	}
	defer ui.kill()
	return b.timePage(browser, ui)
}

func startBrowser() (context.Context, func(), error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	stop := func() { closeTab(); stopBrowser(); cancel() }
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(1280, 900)); err != nil {
		stop()
		return nil, nil, err
	}
	return ctx, stop, nil
}

func (b *bench) timePage(browser context.Context, ui *process) error {
	var origin, address string
	printed := regexp.MustCompile(`(http://\S+)/\?token=\S+`)
	err := ui.until(func() error {
		match := printed.FindStringSubmatch(ui.log.tail())
		if match == nil {
			return fmt.Errorf("nothing like %s is printed", printed)
		}
		address, origin = match[0], match[1]
		return nil
	})
	if err != nil {
		return err
	}
	timed := func(step chromedp.Action[chromedp.Void], shown string) (time.Duration, error) {
		began := time.Now()
		err := chromedp.Do(browser, step)
		if err == nil {
			_, err = chromedp.Run(browser, chromedp.Evaluate[bool](fmt.Sprintf(untilDrawn, shown), chromedp.EvalAwaitPromise))
		}
		return time.Since(began), err
	}
	b.table(fmt.Sprintf("With %d nodes", listedNodes), "Milliseconds", "Target", "Result")
	report := func(name string, took, limit time.Duration) {
		b.row(name, figure(milliseconds(took)), fmt.Sprint("at most ", limit.Milliseconds()), b.judge(name, took <= limit))
	}

	for _, name := range []string{"The overview, as `whorl ui` starts and reads the fleet", "The overview, opened again"} {
		took, err := timed(chromedp.Navigate(address), fmt.Sprintf(`document.querySelectorAll(".cell").length >= %d`, listedNodes))
		if err != nil {
			return err
		}
		report(name, took, maxOverview)
	}

	// Every node has its own hostname, so the expression is evaluated on each.
	if _, err := timed(chromedp.Navigate(origin+"/nodes"), `document.querySelector("tbody tr")`); err != nil {
		return err
	}
	var slowest time.Duration
	for i := range filterSamples {
		name := fmt.Sprint("listed-", listedNodes-1-i)
		paste := chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`{ const field = document.querySelector("[name=where]");
			field.value = 'unique.hostname == %q'; field.dispatchEvent(new Event("input", {bubbles: true})); }`, name))
		took, err := timed(paste, fmt.Sprintf(`document.querySelector("tbody th")?.textContent === %q`, name))
		if err != nil {
			return err
		}
		slowest = max(slowest, took)
	}
	report(fmt.Sprintf("A filter, from the last key; the slowest of %d", filterSamples), slowest, maxFilter)

	peak, err := ui.memory("VmHWM")
	b.printf("\n`whorl ui` took at most %s MiB.\n", figure(peak/(1<<20)))
	return err
}
