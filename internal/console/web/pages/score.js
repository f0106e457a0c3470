// The latest verification, and a way to run another.

import { call, download, get, isStatus, V1 } from "../lib/api.js";
import { ring } from "../lib/charts.js";
import { duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge, button, dialog, empty, field, heading, notice, section, when } from "../lib/widgets.js";

/** @type {Record<ControlResult["status"], [import("../lib/icons.js").IconName, string, string]>} */
const STATUSES = { pass: ["check", "good", "Passed"], fail: ["cross", "bad", "Failed"], "not-checked": ["dash", "plain", "Not checked"] };

/** @param {number} points */
const figure = (points) => String(Number(points.toFixed(1)));

/** @param {ControlResult[]} controls */
const total = (controls) => `${figure(controls.reduce((sum, c) => sum + c.points, 0))} / ${figure(controls.reduce((sum, c) => sum + c.weight, 0))}`;

/** @param {ControlResult} control */
function row(control) {
  const [name, tone, label] = STATUSES[control.status];
  const evidence = (control.checks ?? []).map(({ ok, text }) =>
    h("li", { class: ok === undefined ? "" : ok ? "good" : "bad" }, icon(ok === undefined ? "info" : ok ? "check" : "cross"), h("span", {}, exact(text))));
  return h("details.control", { key: control.id, open: control.status === "fail" },
    h("summary", { "data-row": true },
      h("span.marker", { class: tone, role: "img", "aria-label": label }, icon(name)), h("span.mono.muted", {}, control.id), h("span.what", {}, control.title),
      control.method === "settings" && badge("plain", "From settings"), h("span.muted.points", {}, total([control])), icon("forward")),
    h("div.evidence", {}, h("ul", {}, evidence), control.fix && notice("accent", exact(control.fix))));
}

/** @param {Report} report */
function summary({ score, controls, profile, tier, startedAt, seconds }) {
  const count = (/** @type {string} */ status) => controls.filter((control) => control.status === status).length;
  const gains = controls.filter((c) => c.points < c.weight).sort((a, b) => b.weight - b.points - (a.weight - a.points)).slice(0, 3);
  return h("div.card.verdict", {},
    ring(score, score >= 80 ? "good" : score >= 60 ? "warn" : "bad"),
    h("div.stack.wrap", {},
      h("h2", {}, `Profile ${profile}, on ${tier}`), h("span.muted", {}, "Measured ", when(startedAt), `, in ${duration(seconds)}`),
      h("div.actions", {}, badge("good", `${count("pass")} passed`), badge(count("fail") ? "bad" : "plain", `${count("fail")} failed`), badge("plain", `${count("not-checked")} not checked`))),
    gains.length > 0 && h("div.gains", {}, h("span.label", {}, "Most to gain"), gains.map((c) => h("div.line", {}, h("span", {}, h("span.mono.muted", {}, `${c.id} `), c.title), h("strong", {}, `+${figure(c.weight - c.points)}`)))));
}

/** @param {Context} context @returns {Page} */
export function score(context) {
  /** @type {Report | null} */
  let report = null;
  const verify = () => dialog({
    title: "Run a verification",
    action: "Run",
    content: [
      h("p", {}, "Harmless probes run in real sandboxes, against endpoints that the server sets up itself. It takes up to a minute."),
      field("Profile", h("input.mono", { name: "profile", placeholder: "The policy's default", spellcheck: "false" })),
      field("Tier", h("input.mono", { name: "tier", placeholder: "The profile's", spellcheck: "false" })),
    ],
    async submit(choices) {
      await call("POST", `${V1}/verify`, choices);
      await context.refresh();
    },
  });
  const start = button("play", "Run a verification", verify, "primary");

  return {
    title: "Score",
    every: 30,
    async load() {
      report = await get(`${V1}/verify`).catch((error) => (isStatus(error, 404) ? null : Promise.reject(error)));
    },
    view() {
      const lead = "What this deployment enforces, as found by probing it.";
      if (!report) return [heading("Security score", lead), empty("shield", "This deployment has not been measured", "A verification tries each control in a real sandbox, and gives the evidence and the fix.", start)];
      const { controls, stale } = report;
      return [
        heading("Security score", lead, button("download", "Auditor's report", () => download(`${V1}/verify?format=html`, "caisson-verify.html")), start),
        stale ? notice("warn", "The policy has changed since this was measured.") : null,
        summary(report),
        [...new Set(controls.map(({ group }) => group))].map((group) => {
          const members = controls.filter((control) => control.group === group);
          return section(group, h("div.card", {}, members.map(row)), h("span.muted", {}, total(members)));
        }),
      ];
    },
  };
}
