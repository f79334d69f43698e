package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/whorl-agent/whorl/internal/testenv"
)

// screenshotsVariable names a directory for a picture of each view.
const screenshotsVariable = "WHORL_TEST_SCREENSHOTS"

// browser is a tab of a headless Chromium. Use it in an isolated test, where it can reach only loopback.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.StartTimeout(2*time.Minute), chromedp.WindowSize(1280, 900))
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 900))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testenv.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// text evaluates JavaScript, and returns its value as text.
func (b browser) text(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	testenv.Must(b.t, err)
	return text
}

// await waits until a JavaScript expression is true.
func (b browser) await(expression string) {
	b.t.Helper()
	held := false
	defer func() {
		if !held {
			b.t.Logf("the page shows:\n%s", b.text("document.body.innerText"))
		}
	}()
	testenv.Eventually(b.t, expression, func() bool { return b.text(expression) == "true" })
	held = true
}

// shows waits until each text is visible, with any white space as one space. A text after "!" must not be.
func (b browser) shows(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		text, absent := strings.CutPrefix(text, "!")
		b.await(fmt.Sprintf(`document.body.innerText.replace(/\s+/g, " ").includes(%q) === %t`, text, !absent))
	}
}

func (b browser) click(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q) !== null", selector))
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// fill types over what an input has.
func (b browser) fill(selector, keys string) {
	b.t.Helper()
	b.click(selector)
	b.text("document.activeElement.select()")
	b.do(chromedp.KeyEvent(keys))
}

// checkLayout fails if the page is wider than a desktop's screen or a phone's, which is shown in the dark.
func (b browser) checkLayout(name string) {
	b.t.Helper()
	for _, screen := range []struct {
		width  int64
		scheme string
	}{{390, "dark"}, {1280, "light"}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}})
		testenv.Must(b.t, err)
		b.do(chromedp.EmulateViewport(screen.width, 900))
		b.await(fmt.Sprintf("innerWidth === %d && document.documentElement.scrollWidth <= innerWidth", screen.width))
		if dir := os.Getenv(screenshotsVariable); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			testenv.Must(b.t, err)
			testenv.Must(b.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, screen.width)), picture, 0o644))
		}
	}
}
