// A node's GPUs and networks at a glance, from its facts.
import { h } from "./dom.js";
import { card, natural, sign } from "./parts.js";

// parts returns the names that a pattern's group finds among the keys.
function parts(facts, pattern) {
  return [...new Set(Object.keys(facts).map((key) => key.match(pattern)?.[1]).filter(Boolean))].sort(natural);
}

const joined = (...texts) => texts.filter(Boolean).join(" · ");

function device(health, name, state, detail, reason) {
  return h(`li.device.${health}`, h("div.title", sign(health), h("strong", name), h("span", state)), detail && h("p.faint", detail), reason && h("p", reason));
}

export function hardware(facts) {
  const gpus = parts(facts, /^gpu\.(\d+)\./).map((i) => {
    const of = (name) => facts[`gpu.${i}.${name}`];
    const health = { healthy: "fit", degraded: "failing", failed: "failing" }[of("health")] ?? "unknown";
    const memory = of("memory_mib") && `${Math.round(of("memory_mib") / 1024)} GiB`;
    return device(health, `GPU ${i}`, of("health") ?? "unknown", joined(facts["gpu.model"] === "mixed" && of("model"), memory, of("pci")), of("reason"));
  });
  const cni = parts(facts, /^cni\.network\.(.+)\.(?:ready|plugins)$/).map((name) => {
    const of = (last) => facts[`cni.network.${name}.${last}`];
    const [health, state] = { true: ["fit", "ready"], false: ["failing", "not ready"] }[of("ready")] ?? ["unknown", "unknown"];
    return device(health, name, state, joined("CNI", of("plugins")?.replaceAll(",", ", ")), of("reason"));
  });
  // A link or a port that is down may only be unused, so it is not shown as failing.
  const links = parts(facts, /^network\.link\.(.+)\.up$/).map((name) => {
    const of = (last) => facts[`network.link.${name}.${last}`];
    const up = of("up") === "true";
    return device(up ? "fit" : "silent", name, up ? "up" : "down", joined(of("speed_mbps") ? `${of("speed_mbps") / 1000} Gbit/s` : "link", of("mtu") && `MTU ${of("mtu")}`));
  });
  const ports = parts(facts, /^rdma\.(.+\.port\.\d+)\.state$/).map((port) => {
    const of = (last) => facts[`rdma.${port}.${last}`];
    return device(of("state") === "active" ? "fit" : "silent", port.replace(".port.", "/"), of("state"), joined(of("link_layer") ?? "RDMA", of("rate_gbps") && `${of("rate_gbps")} Gbit/s`));
  });
  const networks = [...cni, ...ports, ...links];
  const about = joined(facts["gpu.model"], facts["gpu.driver_version"] && `driver ${facts["gpu.driver_version"]}`, facts["gpu.count"] && `${facts["gpu.count"]} usable`);
  return [
    (gpus.length > 0 || facts["gpu.count"] > 0) && card("GPUs", h("span.faint", about), gpus.length > 0 && h("ul.devices", gpus)),
    networks.length > 0 && card("Networks", null, h("ul.devices", networks)),
  ];
}
