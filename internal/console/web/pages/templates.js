// The warm pools, and the team's own templates.

import { get, V1 } from "../lib/api.js";
import { bar } from "../lib/charts.js";
import { bytes, words } from "../lib/format.js";
import { exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge, button, empty, heading, section, snippet, table, when } from "../lib/widgets.js";
import { newSandbox } from "./sandboxes.js";

/** @param {Pool} pool */
function poolState({ failed, preparing, ready, size }) {
  if (failed) return badge("bad", "Failed: see the server's log");
  if (preparing) return badge("warn", "Preparing");
  if (!size) return badge("plain", "Starts on demand");
  return ready < size ? badge("accent", "Refilling") : badge("good", "Full");
}

/** @param {Pool} pool */
const poolCard = (pool) =>
  h("div.card.padded.pool", {},
    h("div.line", {}, h("strong.mono.clip", {}, exact(pool.template)), poolState(pool)),
    h("span.muted", {}, `${pool.profile} · ${pool.tier} · ${pool.pinned ? "always kept" : "kept while in use"}`),
    bar(pool.ready, pool.size, "Warm sandboxes"),
    h("div.line", {}, h("span.muted", {}, `${pool.ready} of ${pool.size} warm`, pool.lastUsed && [" · used ", when(pool.lastUsed)]),
      pool.builtIn && button("play", "Start one", () => newSandbox(pool.template), "quiet")));

/** @type {[string, (template: Template) => Child, string?][]} */
const COLUMNS = [
  ["Name", (t) => h("strong.mono", {}, t.aliases[0])],
  ["Build", (t) => badge(t.buildStatus === "ready" ? "good" : t.buildStatus === "error" ? "bad" : "warn", words(t.buildStatus))],
  ["Tags", (t) => t.tags.join(", "), "wide"],
  ["Size", (t) => bytes(t.diskSizeMB * 1024 * 1024), "wide"],
  ["Builds", (t) => t.buildCount, "wide"],
  ["Updated", (t) => t.buildCount > 0 && when(t.updatedAt), "wide"],
  ["", (t) => t.buildStatus === "ready" && button("play", "Start one", () => newSandbox(t.aliases[0]), "quiet"), "end"],
];

/** @returns {Page} */
export function templates() {
  /** @type {Pool[]} */
  let pools;
  /** @type {Template[]} */
  let built;
  return {
    title: "Templates",
    every: 5,
    async load() {
      [pools, built] = await Promise.all([get(`${V1}/pools`), get("/templates")]);
    },
    view: () => [
      heading("Templates", "What sandboxes start from. A pool holds unused ones, so that a start takes milliseconds."),
      section("Pools", h("div.pools", {}, pools.map(poolCard))),
      section("Your team's templates", built.length
        ? table(COLUMNS, built, (t) => t.templateID)
        : empty("layers", "No template has been built", "Build one from a Dockerfile, to start with your own packages and files.", snippet("caisson template build my-agent ."))),
    ],
  };
}
