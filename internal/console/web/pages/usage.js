// What teams have used, and their quotas.

import { download, get, V1 } from "../lib/api.js";
import { bar } from "../lib/charts.js";
import { bytes, duration } from "../lib/format.js";
import { h } from "../lib/view.js";
import { button, empty, heading, section, segments, table, tile } from "../lib/widgets.js";

/** @type {Record<string, number>} */
const PERIODS = { "24 hours": 1, "7 days": 7, "30 days": 30 };
/** @type {[string, string, ((value: number) => string)?][]} */
const QUOTAS = [
  ["sandboxes", "Running sandboxes"], ["keptSandboxes", "Running and paused"], ["cpus", "CPUs"], ["memoryBytes", "Memory", bytes],
  ["snapshots", "Snapshots"], ["templates", "Templates"], ["builds", "Running builds"],
  ["volumes", "Volumes"], ["volumeBytes", "Volumes' size", bytes],
];

/** @param {number} seconds */
const gibHours = (seconds) => `${seconds > 0 && seconds < 36 ? "< 0.01" : (seconds / 3600).toLocaleString(undefined, { maximumFractionDigits: 2 })} GiB·h`;

/** @type {[string, Exclude<keyof Usage, "team" | "principal">, (value: number) => string, string][]} */
const MEASURES = [
  ["Sandbox time", "sandboxSeconds", duration, "While they ran"], ["CPU time", "cpuSeconds", duration, "Of all cores together"],
  ["Memory", "memoryGiBSeconds", gibHours, "What was used, over time"], ["Egress", "egressBytes", bytes, "Through the gateway"],
];

/** @param {Team} team */
function quotaCard({ name, profiles, quotas, used }) {
  const meters = QUOTAS.map(([key, label, format = String]) => {
    const [now, most] = [used?.[key] ?? 0, quotas?.[key]];
    return h("div.quota", {}, h("div.line", {}, h("span.muted", {}, label), most === undefined ? format(now) : `${format(now)} of ${format(most)}`),
      most !== undefined && bar(now, most, label, now >= most ? "bad" : now >= 0.8 * most ? "warn" : ""));
  });
  return h("div.card.padded.pool", { key: name }, h("div.line", {}, h("strong", {}, name), h("span.muted.clip", {}, profiles?.join(", ") ?? "All profiles")), meters);
}

/** @param {Context} context @returns {Page} */
export function usage(context) {
  /** @type {Team[]} */
  let all;
  /** @type {Usage[]} */
  let rows;
  let period = "30 days";
  const query = () => ({ from: new Date(Date.now() - PERIODS[period] * 86_400_000).toISOString(), principals: "true" });
  const choose = (/** @type {string} */ choice) => {
    period = choice;
    context.refresh();
  };
  /** @type {[string, (row: Usage) => Child, string?][]} */
  const columns = [["Principal", (row) => h("div.stack", {}, h("strong", {}, row.principal), h("span.muted", {}, row.team))]];
  for (const [title, key, format] of MEASURES) columns.push([title, (row) => format(row[key]), "end"]);

  return {
    title: "Usage",
    every: 15,
    async load() {
      [all, rows] = await Promise.all([get(`${V1}/teams`), get(`${V1}/usage`, query())]);
    },
    view: () => [
      heading("Usage", context.status.operator ? "What each team has used, and its quotas." : "What your team has used, and its quotas.",
        segments("Period", Object.keys(PERIODS), period, choose),
        button("download", "Export CSV", () => download(`${V1}/usage?${new URLSearchParams({ ...query(), per: "day", format: "csv" })}`, "caisson-usage.csv"))),
      h("div.tiles", {}, MEASURES.map(([title, key, format, note]) => tile(title, format(rows.reduce((sum, row) => sum + row[key], 0)), note))),
      rows.length ? table(columns, rows, (row) => `${row.team} ${row.principal}`) : empty("people", "Nothing was used in this time", "Each sandbox counts towards the team and the principal that started it."),
      section("Held now, and quotas", h("div.pools", {}, all.map(quotaCard))),
    ],
  };
}
