// The latest alerts.

import { call, get, V1 } from "../lib/api.js";
import { words } from "../lib/format.js";
import { exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge, button, empty, heading, sandboxLink, table, toast, when } from "../lib/widgets.js";

const SHOWN = 200;
const KINDS = [
  "denied_destination", "deadline", "growing_permissions", "growing_volume", "injection", "mining", "mount", "new_endpoint",
  "risky_code", "secret_output", "syscall", "tool_changed", "tool_volume", "unexpected_tool", "unexpected_write",
];

/** @param {Context} context @returns {Page} */
export function alerts(context) {
  /** @type {Alert[]} */
  let latest = [];
  let kind = "";
  const { role } = context.status.caller;

  const onchange = (/** @type {Event} */ event) => {
    kind = /** @type {HTMLSelectElement} */ (event.target).value;
    context.refresh();
  };
  const release = (/** @type {Alert} */ alert) => async () => {
    await call("DELETE", `${V1}/alerts/holds/${alert.sandbox}`);
    toast("Released: the sandbox can now be resumed");
  };
  /** @type {[string, (alert: Alert) => Child, string?][]} */
  const columns = [
    ["Alert", (alert) => h("div.stack.wrap", {},
      h("strong", {}, words(alert.kind), alert.repeats ? h("span.times", {}, `+${alert.repeats}`) : null),
      h("span.muted", {}, alert.message), alert.subject && h("span.mono", {}, exact(alert.subject.slice(0, 300))))],
    ["Sandbox", ({ sandbox, principal }) => h("div.stack", {}, sandbox && (role === "approver" ? h("span.mono", {}, sandbox) : sandboxLink(sandbox)), h("span.muted", {}, principal)), "wide"],
    ["Action", (alert) => h("div.actions", {},
      alert.action === "kill" ? badge("bad", "Killed") : alert.action === "pause" ? badge("warn", "Paused") : badge("plain", alert.action === "webhook" ? "Sent" : "Recorded"),
      alert.action === "pause" && alert.sandbox && role !== "agent" && button(null, "Release", release(alert), "quiet"))],
    ["When", (alert) => when(alert.time)],
  ];

  return {
    title: "Alerts",
    every: 5,
    async load() {
      latest = (await get(`${V1}/alerts`, { kind, limit: SHOWN })).alerts.reverse();
    },
    view: () => [
      heading("Alerts", "What deserves a look. An alert reports; the profile's limits and rules prevent.",
        h("select", { "aria-label": "Kind of alert", onchange }, h("option", { value: "" }, "All kinds"), KINDS.map((value) => h("option", { value }, words(value))))),
      latest.length
        ? table(columns, latest, (alert) => alert.id)
        : empty("bell", kind ? "No alert of this kind" : "All is quiet", "Refused destinations, rare system calls, writes to system paths, leaked secrets and drift appear here."),
      latest.length === SHOWN && h("p.muted", {}, `These are the latest ${SHOWN}. `, h("code", {}, "caisson alerts -n 0"), " lists all."),
    ],
  };
}
