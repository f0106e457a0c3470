// The list of sandboxes.

import { call, get, V1 } from "../lib/api.js";
import { sparkline } from "../lib/charts.js";
import { bytes, counted } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge, button, dialog, empty, field, heading, segments, select, snippet, table, tile, when } from "../lib/widgets.js";

const EXAMPLE = `eval "$(caisson env)"
python3 -c '
from e2b_code_interpreter import Sandbox
print(Sandbox.create().run_code("6 * 7").text)'`;

/** @param {Sandbox} sandbox */
export function stateBadge({ state, waiting, heldBy, hibernating, cause }) {
  if (state === "ended") return cause === "killed" ? badge("plain", "Ended") : badge(cause === "time" || cause === "expired" ? "plain" : "bad", `Ended: ${cause?.replace("_", " ")}`);
  if (heldBy) return badge("bad", "Held by an alert");
  if (waiting) return badge("warn", "Needs approval");
  if (state === "paused") return badge("plain", "Paused");
  return hibernating ? badge("accent", "Hibernating") : badge("good", "Running");
}

/** @param {string} template */
export function newSandbox(template = "code-interpreter-v1") {
  dialog({
    title: "New sandbox",
    action: "Start",
    content: [
      field("Template or image", h("input.mono", { name: "template", value: template, required: true, spellcheck: "false" })),
      field("Profile", h("input.mono", { name: "profile", placeholder: "The policy's default", spellcheck: "false" })),
      field("Ends after", select("timeout", [["900", "15 minutes"], ["60", "1 minute"], ["3600", "1 hour"], ["28800", "8 hours"]])),
    ],
    async submit({ template, profile, timeout }) {
      const made = await call("POST", "/v2/sandboxes", { templateID: template, timeout: Number(timeout), metadata: profile ? { "caisson.profile": profile } : {} });
      location.hash = `#/sandboxes/${made.sandboxID}`;
    },
  });
}

/** @typedef {Overview["sandboxes"][number]} Row */

/** @param {Row} row */
function name({ id, template, metadata }) {
  const label = Object.entries(metadata ?? {}).find(([key]) => !key.startsWith("caisson."))?.[1].slice(0, 60);
  return h("div.stack", {}, h("a.mono.whole", { href: `#/sandboxes/${id}`, "data-row": true }, id), h("span.muted.clip", {}, exact(label ? `${label} · ${template}` : template)));
}

/** @param {Row} row @param {"cpus" | "memoryBytes"} what @param {(value: number) => string} format */
function usage({ samples, limits }, what, format) {
  const last = samples.at(-1);
  return last ? h("div.gauge", { class: what }, sparkline(samples.map((sample) => [sample.unix, sample[what]]), limits[what]), format(last[what])) : h("span.muted", {}, "–");
}

/** @param {Context} context @returns {Page} */
export function sandboxes(context) {
  /** @type {Overview} */
  let found;
  const asked = { state: "Live", search: "" };
  let shown = asked;
  let typing = 0;

  const choose = (/** @type {string} */ state) => {
    asked.state = state;
    return context.refresh();
  };
  const oninput = (/** @type {Event} */ event) => {
    asked.search = /** @type {HTMLInputElement} */ (event.target).value;
    clearTimeout(typing);
    typing = setTimeout(context.refresh, 150);
  };

  function tiles() {
    const { node, caller } = context.status;
    const starts = node.poolHits + node.poolMisses;
    return h("div.tiles", {},
      tile("Running", found.running, node.queued ? `${counted(node.queued, "start")} queued` : `The host has room for ${node.capacity.toLocaleString()}`),
      tile("Paused", found.paused, "Kept on disk"),
      caller.role !== "agent" && tile("Waiting for approval", context.approvals.length, context.approvals.length ? "Open the inbox" : "Nothing is held", "#/approvals"),
      tile("Warm and ready", node.pooled, starts ? `${Math.round((100 * node.poolHits) / starts)}% of starts were warm` : "No starts yet", "#/templates"));
  }

  function list() {
    const ended = shown.state === "Ended";
    if (!found.matching && shown.search) return empty("search", "No sandbox matches", "A search looks at IDs, templates, principals, profiles and metadata.");
    if (!found.matching && ended) return empty("clock", "No sandbox has ended lately", "One that ends stays here for a day, with its timeline.");
    if (!found.matching) return empty("box", "No sandbox is running", "Start one here, or aim an E2B SDK at this server. It appears within seconds.", snippet(EXAMPLE));
    /** @type {[string, (row: Row) => Child, string?][]} */
    const columns = [
      ["Sandbox", name],
      ["State", stateBadge],
      ["Owner", (row) => h("div.stack", {}, row.principal, h("span.muted", {}, `${row.profile} · ${row.tier}`)), "wide"],
      ["CPU", (row) => usage(row, "cpus", (cpus) => `${Math.round((100 * cpus) / row.limits.cpus)}%`), "wide"],
      ["Memory", (row) => usage(row, "memoryBytes", bytes), "wide"],
      ["Started", (row) => when(row.startedAt), "wider"],
      [ended ? "Ended" : "Ends", (row) => (row.state === "paused" ? h("span.muted", {}, "–") : when(row.endAt)), "wide"],
    ];
    return table(columns.filter(([title]) => !ended || (title !== "CPU" && title !== "Memory")), found.sandboxes, (row) => row.id);
  }

  return {
    title: "Sandboxes",
    async load() {
      const query = { ...asked };
      [found, shown] = [await get(`${V1}/sandboxes`, { state: query.state.toLowerCase(), search: query.search }), query];
    },
    view: () => [
      heading("Sandboxes", "What your team's agents are running, and what it uses.", button("plus", "New sandbox", () => newSandbox(), "primary")),
      tiles(),
      h("div.toolbar", {},
        segments("State", ["Live", "Ended"], shown.state, choose),
        h("label.search", {}, icon("search"), h("input", { type: "search", placeholder: "Search", "aria-label": "Search sandboxes", oninput }), h("kbd", {}, "/"))),
      list(),
      found.matching > found.sandboxes.length && h("p.muted", {}, `These are the newest ${found.sandboxes.length} of ${found.matching.toLocaleString()}. Search to find the others.`),
    ],
  };
}
