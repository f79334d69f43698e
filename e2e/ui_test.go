package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/whorl-agent/whorl/internal/testenv"
)

const markup = `<img src=x onerror=document.title='ran'>`

// startUI returns the URL on the first line of the output.
func (m *machine) startUI(flags ...string) (*process, string) {
	m.t.Helper()
	ui := m.background(append([]string{"ui"}, flags...)...).logs("Open that URL").prints("?token=")
	address, _, _ := strings.Cut(ui.stdout.String(), "\n")
	return ui, address
}

func TestThePageShowsAFleet(t *testing.T) {
	t.Parallel()
	if !testenv.Isolate(t) {
		return
	}
	etcd := startEtcd(t, 1)
	machines, agents := map[string]*machine{}, map[string]*agent{}
	configure := func(name, rack, driver string) {
		machines[name].configure(fmt.Sprintf(`
			name = %q
			fleet { %s, lease_ttl = "5s", allow_rollouts = true }
			client { meta { rack = %q, driver = %q, note = %q } }
			condition "network" { require = cni.network.web.ready, fail_after = "0s", pass_after = "0s" }`, name, etcd.settings(), rack, driver, markup))
	}
	for name, rack := range map[string]string{"n1": "a", "n2": "a", "n9": "b", "n10": "b"} {
		m := withTwoGPUs(t)
		m.install("bridge")
		m.write("net.d/web.conflist", conflist("web", "bridge"))
		machines[name] = m
		configure(name, rack, "580")
		agents[name] = m.startWithGPUs().expectMembership("")
	}
	operator := machines["n1"]
	ui, address := operator.startUI()
	b := startBrowser(t)
	b.do(chromedp.Navigate(address))

	t.Log("the overview follows the fleet, and keeps the focus")
	b.shows("4 of 4 nodes fit", "Nothing is failing", "a 2 of 2 fit", "Live")
	b.await(`location.search === ""`)
	b.do(chromedp.Focus(chromedp.CSS(".cell")), chromedp.KeyEvent(kb.ArrowRight))
	for _, name := range []string{"n2", "n10"} {
		machines[name].write("net.d/web.conflist", conflist("web", "bridge", "absent"))
		agents[name].reload()
	}
	b.shows("2 of 4 nodes fit", "network is failing 2 nodes", "1 cause")
	b.await(`document.activeElement.ariaLabel === "n2: Failing"`)
	b.checkLayout("overview")

	t.Log("another node, by keyboard")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.shows("from its published facts", "condition network is failing", `plugin "absent"`, "GPU 1", "web not ready", "meta.note "+markup)
	b.shows("cni.network.web.ready true → false", "is failing since")
	b.checkLayout("node")
	b.do(chromedp.NavigateBack())
	b.fill("[name=group]", "meta.note")
	b.shows(markup + " 2 of 4 fit")

	t.Log("the nodes")
	rows := func(names string) {
		t.Helper()
		b.await(fmt.Sprintf(`[...document.querySelectorAll("tbody th")].map(th => th.innerText).join(" ") === %q`, names))
	}
	b.click(".causes .title")
	rows("n2 n10")
	b.click(".chip")
	rows("n2 n10 n1 n9")
	b.click("thead a")
	rows("n1 n2 n9 n10")
	b.fill("form [list]", "meta.note"+kb.Enter)
	b.shows("meta.note Why", markup)
	b.checkLayout("nodes")
	b.fill("[name=where]", "meta.rack ==")
	b.await(`/:1:\d+: /.test(document.querySelector("#where-note.error")?.innerText)`)
	b.checkLayout("nodes-error")
	b.do(chromedp.KeyEvent(` "b"`))
	rows("n9 n10")
	b.fill("[name=q]", "ABSENT")
	rows("n10")
	b.do(chromedp.Reload())
	b.shows("1 of 4 nodes", markup)
	b.fill("[name=q]", "no such text")
	b.shows("No node matches")

	t.Log("drift")
	configure("n9", "b", "570")
	agents["n9"].reload()
	b.click(`nav [href="/drift"]`)
	b.shows("1 node", "odd one out n9", "meta.driver 570 580")
	b.await(`document.querySelector(".difference").innerText.includes("meta.driver")`)
	b.checkLayout("drift")
	b.fill("[name=prefix]", "meta.note")
	b.shows("No differences")

	t.Log("rollouts")
	b.click(`nav [href="/rollouts"]`)
	b.shows("There is no rollout")
	const canary = "canary {\ncount = 1\nmanual = true\n}"
	operator.whorl(0, "rollout", "apply", operator.packageFile("1.0.0", "good", canary))
	b.shows("1 of 4 complete", "Awaits promotion", "whorl rollout promote p")
	operator.whorl(0, "rollout", "apply", operator.packageFile("1.0.0", "bad", canary))
	b.shows("config: exit status 7", "whorl rollout retry p", "Revision 2", "Revision 1")
	b.checkLayout("rollouts")

	t.Log("the agent's own node, with a change that keeps the reader's place")
	origin, _, _ := strings.Cut(address, "/?")
	b.do(chromedp.Navigate(origin + "/node?name=n1"))
	b.shows("Nothing that whorl knows of", "package.p.state")
	b.text(`window.kept = document.querySelector('[data-key="meta.driver"]'), kept.scrollIntoView(), window.keptAt = kept.getBoundingClientRect().top`)
	configure("n1", "a", "590")
	agents["n1"].reload()
	b.shows("meta.driver 580 → 590")
	b.await(`kept.isConnected && kept.innerText.includes("590") && scrollY > 0 && kept.getBoundingClientRect().top === keptAt`)
	b.await(`document.querySelector("main img") === null && document.title === "n1 · whorl"`)
	b.do(chromedp.Navigate(origin + "/node?name=" + url.QueryEscape(markup)))
	b.shows(markup, "no node of this name")

	t.Log("a node that dies")
	b.click(".brand")
	agents["n9"].kill()
	b.shows("The agent is silent 1 node")
	b.click(`.cell[title="n9: Silent"]`)
	b.shows("whorl fleet forget n9")

	t.Log("an agent that stops, and then the page's own server")
	b.click(".brand")
	b.shows("nodes fit")
	agents["n1"].stop()
	b.shows("The fleet cannot be read", "Not connected", "!nodes fit")
	b.checkLayout("lost")
	operator.startWithGPUs()
	b.shows("nodes fit", "!Not connected")
	ui.stop()
	b.shows("The connection is lost", "!nodes fit")

	t.Log("one machine, with no fleet")
	solo := newMachine(t)
	solo.start()
	_, address = solo.startUI()
	b.do(chromedp.Navigate(address))
	b.shows("of 1 node fit")
	b.click(".cell")
	b.shows("What keeps work off", "kernel.name linux", "!from its published facts")
}

// thePageShowsTheOddKubernetesNode begins with from-a silent, from-b cordoned by whorl, and from-c by someone else.
func thePageShowsTheOddKubernetesNode(t *testing.T, caller *machine) {
	b := startBrowser(t)
	_, address := caller.startUI("-from", "kubernetes")
	b.do(chromedp.Navigate(address))
	b.shows("from Kubernetes", "Works is failing", "The agent is silent", "Cordoned in the scheduler", "What this source cannot show")
	b.checkLayout("kubernetes")
	b.click(`.cell[title="from-b: Cordoned"]`)
	b.shows("condition Works is failing", "whorl silence Works -for 1h", "A scheduler keeps no history")
	b.click(`nav [href="/rollouts"]`)
	b.shows("A scheduler does not show rollouts")
}

func TestThePageNeedsLoopbackAndItsToken(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "127.0.0.1"} {
		m.whorl(2, "ui", "-listen", address).logs("not a loopback address")
	}
	_, address := m.startUI("-listen", "localhost:0")
	origin, query, _ := strings.Cut(address, "/?")
	expect := func(status int, method, path, host string, cookies ...*http.Cookie) []*http.Cookie {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, origin+path, nil)
		testenv.Must(t, err)
		request.Host = host
		for _, cookie := range cookies {
			request.AddCookie(cookie)
		}
		response, err := http.DefaultClient.Do(request)
		testenv.Must(t, err)
		defer response.Body.Close()
		policy := response.Header.Get("Content-Security-Policy")
		if response.StatusCode != status || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Fatalf("%s %s at %q: %s with the policy %q, want %d", method, path, host, response.Status, policy, status)
		}
		return response.Cookies()
	}
	cookie := expect(http.StatusOK, "GET", "/?"+query, "")[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode {
		t.Errorf("the cookie is %s", cookie)
	}
	expect(http.StatusUnauthorized, "GET", "/no/such/path", "")
	for _, path := range []string{"/", "/nodes", "/page/main.js", "/data/rollouts"} {
		expect(http.StatusUnauthorized, "GET", path, "")
		expect(http.StatusUnauthorized, "GET", path+"?token=wrong", "", &http.Cookie{Name: cookie.Name, Value: "wrong"})
		expect(http.StatusForbidden, "GET", path+"?"+query, "localhost.example", cookie)
		expect(http.StatusMethodNotAllowed, "POST", path, "", cookie)
	}
	expect(http.StatusOK, "GET", "/page/main.js", "localhost:8080", cookie)
}
