// Graphs, drawn as SVG.

import { clock } from "./format.js";
import { h } from "./view.js";

const WIDTH = 300;
const HEIGHT = 60;

/** @typedef {[unix: number, value: number]} Point */

/** The last value stands until the right edge, since an idle sandbox is seldom measured. @param {Point[]} points @param {number} from @param {number} to @param {number} top */
function area(points, from, to, top) {
  const last = points.at(-1);
  if (!last) return null;
  const x = (/** @type {number} */ unix) => (WIDTH * Math.max(0, unix - from)) / Math.max(1, to - from);
  const line = [...points, [to, last[1]]].map(([unix, value]) => `${x(unix).toFixed(1)},${(HEIGHT - 1 - (HEIGHT - 3) * Math.min(1, value / top)).toFixed(1)}`).join(" ");
  return [h("polygon", { points: `${x(points[0][0]).toFixed(1)},${HEIGHT} ${line} ${WIDTH},${HEIGHT}` }), h("polyline", { points: line })];
}

const FRAME = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };

/** The limit, or a quarter or a sixteenth of it if that holds all. @param {Point[]} points @param {number} limit */
const scaleOf = (points, limit) => [limit / 16, limit / 4].find((scale) => points.every(([, value]) => value < scale)) ?? limit;

/** @param {Point[]} points @param {number} limit */
export function sparkline(points, limit) {
  const to = Math.max(Date.now() / 1000, points.at(-1)?.[0] ?? 0);
  return h("svg.graph.spark", { ...FRAME, "aria-hidden": "true" }, area(points, Math.max(to - 300, points[0]?.[0] ?? 0), to, scaleOf(points, limit)));
}

/** @param {string} title @param {Point[]} points @param {number} limit @param {(value: number) => string} format @param {string} of */
export function usageCard(title, points, limit, format, of) {
  const values = points.map(([, value]) => value);
  const peak = Math.max(0, ...values);
  const top = scaleOf(points, limit);
  const from = points[0]?.[0] ?? 0;
  const to = Math.max(from + 1, points.at(-1)?.[0] ?? 0);
  const grid = [1, HEIGHT / 2].map((y) => h("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  return h("figure.card.usage", {},
    h("figcaption", {}, h("span.label", {}, title), h("span", {}, h("strong", {}, values.length ? format(values.at(-1) ?? 0) : "–"), h("span.muted", {}, ` of ${of}`))),
    h("svg.graph", { ...FRAME, role: "img", "aria-label": `${title}, with a peak of ${format(peak)}` }, grid, area(points, from, to, top)),
    h("div.axis", {}, h("span", {}, points.length ? `since ${clock(from * 1000)}` : "not measured yet"), h("span", {}, `peak ${format(peak)} · scale ${format(top)}`)));
}

/** @param {number} value @param {number} most @param {string} label @param {string} tone */
export const bar = (value, most, label, tone = "") => h("progress", { value, max: most || 1, class: tone, "aria-label": label });

/** @param {number} score from 0 to 100 @param {string} tone */
export const ring = (score, tone) =>
  h("div.ring", { class: tone },
    h("svg", { viewBox: "0 0 40 40", "aria-hidden": "true" },
      h("circle", { cx: 20, cy: 20, r: 17.5 }), h("circle.earned", { cx: 20, cy: 20, r: 17.5, pathLength: 100, "stroke-dasharray": `${score} 100` })),
    h("div", {}, h("strong", {}, score), h("span.muted", {}, "of 100")));
