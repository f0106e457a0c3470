// A sandbox's timeline: its audit events, with the output that the server has kept.

import { get, isStatus, V1 } from "../lib/api.js";
import { clock } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { h } from "../lib/view.js";
import { button, empty, iconButton, segments } from "../lib/widgets.js";
import { describe, toSteps } from "./events.js";
import { outputOf } from "./output.js";

const PAGE = 500;
const MOST = 5000;

/** @param {Context} context @param {string} id */
export function timeline(context, id) {
  /** @type {TimelineEvent[]} */
  let events = [];
  /** @type {number | undefined} */
  let next;
  let limit = PAGE;
  let hasEarlier = false;
  /** @type {Map<string, CallOutput>} */
  const outputs = new Map();
  let revision = 0;
  let noOutput = "";
  let filter = "All";
  let newestFirst = true;
  /** @type {Child} */
  let drawn;

  async function loadEvents() {
    /** @type {Timeline} */
    let page = await get(`${V1}/sandboxes/${id}/timeline`, { from: next, limit });
    // After a burst, the latest matter more than catching up.
    if (next !== undefined && page.more) [page, next] = [await get(`${V1}/sandboxes/${id}/timeline`, { limit }), undefined];
    if (next === undefined) [events, hasEarlier] = [[], page.more];
    next = page.next;
    if (!page.events.length) return;
    hasEarlier ||= events.length + page.events.length > limit;
    [events, drawn] = [[...events, ...page.events].slice(-limit), null];
  }

  async function loadOutput() {
    try {
      /** @type {RecentOutput} */
      const recent = await get(`${V1}/sandboxes/${id}/output`, { after: revision });
      for (const output of recent.calls) outputs.set(output.call, output);
      for (const call of [...outputs.keys()].slice(0, -MOST)) outputs.delete(call);
      if (recent.calls.length) drawn = null;
      [revision, noOutput] = [recent.revision, recent.enabled ? "" : "This server keeps no output: the policy has console.output off."];
    } catch (error) {
      if (!isStatus(error, 403)) throw error;
      noOutput = "Output is shown only to admins, and to whoever made the sandbox.";
    }
  }

  function draw() {
    const rows = toSteps(events).flatMap((step) => {
      const { event, repeats } = step;
      const shown = describe(step);
      if (filter !== "All" && !shown.groups.includes(filter)) return [];
      const output = shown.code && outputs.get(event.details.call);
      return h("li", { key: event.index, class: shown.tone },
        h("span.marker", {}, icon(shown.icon)),
        h("div.step", {},
          h("div.line", {}, h("span.what", {}, shown.title, repeats > 1 && h("span.times", {}, `×${repeats}`)), shown.outcome,
            h("time", { datetime: event.time, title: new Date(event.time).toLocaleString() }, clock(event.time))),
          shown.note && h("p.note", {}, shown.note),
          shown.code && h("div.card.cell", {}, h("pre.code", { tabindex: 0 }, shown.code), output && outputOf(output))));
    });
    if (!rows.length) return empty("clock", "Nothing of this kind yet", "Cells, commands, connections and refusals appear here as they happen.");
    return h("ol.timeline", { "aria-label": "Timeline" }, newestFirst ? rows.reverse() : rows);
  }

  const changed = () => {
    drawn = null;
    context.redraw();
  };
  const showEarlier = () => {
    [limit, next] = [Math.min(MOST, limit * 2), undefined];
    return context.refresh();
  };

  return {
    load: () => Promise.all([loadEvents(), loadOutput()]),
    controls: () => h("div.actions", {},
      segments("Kind of event", ["All", "Code", "Network", "Files", "Security"], filter, (choice) => ((filter = choice), changed())),
      iconButton("order", newestFirst ? "Show the oldest first" : "Show the newest first", () => ((newestFirst = !newestFirst), changed()))),
    view: () => [
      noOutput ? h("p.muted", {}, noOutput) : null,
      (drawn ??= draw()),
      hasEarlier && (limit < MOST ? button(null, "Show earlier events", showEarlier) : h("p.muted", {}, "Earlier events are in the audit record.")),
    ],
  };
}
