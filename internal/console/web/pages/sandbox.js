// One sandbox: its usage, its timeline and a terminal.

import { call, download, get, isStatus, V1 } from "../lib/api.js";
import { usageCard } from "../lib/charts.js";
import { bytes, counted, words } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { button, dialog, facts, heading, notice, toast, when } from "../lib/widgets.js";
import { stateBadge } from "./sandboxes.js";
import { terminal } from "./terminal.js";
import { timeline } from "./timeline.js";

const RESUMED_SECONDS = 300;

/** @param {Sandbox} box @param {Metric[]} metrics */
function graphs({ limits }, metrics) {
  const points = (/** @type {Exclude<keyof Metric, "timestampUnix">} */ what) => metrics.map((m) => /** @type {[number, number]} */ ([m.timestampUnix, m[what]]));
  return h("div.graphs", {},
    usageCard("CPU", points("cpuUsedPct"), 100, (share) => `${Math.round(share)}%`, counted(limits.cpus, "core")),
    usageCard("Memory", points("memUsed"), limits.memoryBytes, bytes, bytes(limits.memoryBytes)),
    usageCard("Disk", points("diskUsed"), limits.diskBytes, bytes, bytes(limits.diskBytes)));
}

/** @param {Sandbox} box */
function details(box) {
  const { limits } = box;
  const metadata = Object.entries(box.metadata ?? {});
  return [
    h("section.card.padded", {}, h("h2", {}, "Details"), facts([
      ["Owner", box.principal], ["Profile", box.profile], ["Tier", box.tier], ["Started", when(box.startedAt)],
      [{ running: "Ends", paused: "Paused", ended: "Ended" }[box.state], when(box.endAt)],
      ["CPU", counted(limits.cpus, "core")], ["Memory", bytes(limits.memoryBytes)], ["Processes", limits.processes.toLocaleString()],
      ["Has seen", Object.entries(box.marks ?? {}).flatMap(([mark, set]) => (set ? [`${mark} data`] : [])).join(", ")],
    ])),
    metadata.length > 0 && h("section.card.padded", {}, h("h2", {}, "Metadata"),
      h("dl.facts", {}, metadata.map(([key, value]) => h("div", {}, h("dt", {}, exact(key)), h("dd", {}, exact(value.slice(0, 500))))))),
  ];
}

/** @param {Context} context @returns {Page} */
export function sandbox(context) {
  const id = encodeURIComponent(context.path[1]);
  const history = timeline(context, id);
  const shell = terminal(context, id);
  /** @type {Sandbox} */
  let box;
  /** @type {Metric[]} */
  let metrics = [];
  let tab = "Timeline";

  /** @param {string} done @param {string} method @param {string} path @param {object} [body] */
  const change = (done, method, path, body) => async () => {
    await call(method, path, body);
    toast(done);
    await context.refresh();
  };
  const confirmKill = () => dialog({
    title: "End this sandbox?", action: "End sandbox", danger: true, submit: change("The sandbox has ended", "DELETE", `/sandboxes/${id}`),
    content: h("p", {}, "Its processes and files are destroyed. Its timeline stays for a day."),
  });
  const actions = () => [
    context.status.caller.role === "admin" && button("download", "Audit record", () => download(`${V1}/sandboxes/${id}/audit`, `${id}.audit.jsonl`)),
    box.state === "running" && button("pause", "Pause", change("Paused", "POST", `/sandboxes/${id}/pause`)),
    box.state === "paused" && !box.heldBy && button("play", "Resume", change("Resumed", "POST", `/sandboxes/${id}/connect`, { timeout: RESUMED_SECONDS })),
    box.heldBy && button("play", "Release", change("Released: it can now be resumed", "DELETE", `${V1}/alerts/holds/${id}`)),
    box.state !== "ended" && button("stop", "End", confirmKill, "danger"),
  ];
  const notices = () => [
    box.waiting ? notice("warn", `${counted(box.waiting.length, "action waits", "actions wait")} for a person. `,
      context.status.caller.role !== "agent" && h("a", { href: `#/approvals/${box.waiting[0]}` }, "Review")) : null,
    box.heldBy ? notice("bad", `An alert has paused this sandbox: ${words(box.heldBy).toLowerCase()}. It cannot resume until it is released.`) : null,
    box.notice ? notice("warn", words(box.notice[0]) + box.notice.slice(1)) : null,
    box.reason ? notice("plain", `This sandbox has ended: ${box.reason}.`) : null,
  ];
  const tabButton = (/** @type {string} */ name) => {
    const onclick = () => {
      tab = name;
      context.redraw();
    };
    return h("button", { type: "button", "aria-pressed": String(tab === name), onclick }, icon(name === "Timeline" ? "clock" : "terminal"), name);
  };

  return {
    title: context.path[1],
    async load() {
      box = await get(`${V1}/sandboxes/${id}`);
      const measured = box.state === "ended" ? [] : get(`/sandboxes/${id}/metrics`).catch((error) => (isStatus(error, 404) ? [] : Promise.reject(error)));
      [metrics] = await Promise.all([measured, history.load()]);
    },
    view: () => [
      h("a.back", { href: "#/sandboxes" }, icon("back"), "Sandboxes"),
      heading([h("span.mono", {}, box.id), stateBadge(box)], exact(box.template), actions()),
      notices(),
      box.state !== "ended" && graphs(box, metrics),
      h("div.split", {},
        h("div", {},
          h("div.tabs", {}, ["Timeline", "Terminal"].map(tabButton), tab === "Timeline" && history.controls()),
          // Both stay in the document, so that a shell outlasts a look at the timeline.
          h("div", { hidden: tab !== "Timeline" }, history.view()),
          h("div", { hidden: tab !== "Terminal" }, shell.view(box))),
        h("aside", {}, details(box))),
    ],
  };
}
