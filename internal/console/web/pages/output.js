// What a cell or a command gave. A guest's HTML is never parsed here, and its SVG is only ever an image,
// which can run nothing and load nothing.

import { toBase64 } from "../lib/api.js";
import { bytes } from "../lib/format.js";
import { exact, printed } from "../lib/text.js";
import { h } from "../lib/view.js";

const MOST_CHARACTERS = 64 * 1024;

/** @param {string} text @param {string} style */
const block = (text, style) =>
  h("pre.output", { class: style, tabindex: 0 }, printed(text.slice(0, MOST_CHARACTERS)), text.length > MOST_CHARACTERS && h("span.escape", {}, "… the rest is not shown"));

/** @param {OutputPart} part */
function imageOf({ png, jpeg, svg }) {
  if (png) return `data:image/png;base64,${png}`;
  if (jpeg) return `data:image/jpeg;base64,${jpeg}`;
  return svg && `data:image/svg+xml;base64,${toBase64(new TextEncoder().encode(svg))}`;
}

/** @param {TableCell[][]} rows */
function grid(rows) {
  const cell = (/** @type {TableCell} */ { text, header, columns, rows }) => h(header ? "th" : "td", { colspan: columns, rowspan: rows }, exact(text));
  return h("div.output", { tabindex: 0 }, h("table.frame", {}, h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell))))));
}

/** @param {OutputPart} part */
function partOf(part) {
  const image = imageOf(part);
  if (image) return h("div.output.picture", {}, h("img", { src: image, alt: part.text?.slice(0, 200) ?? "A picture from the cell" }));
  if (part.table) return grid(part.table);
  return block(part.html ?? part.text ?? "", part.kind);
}

/** @type {WeakMap<CallOutput, Child>} */
const drawn = new WeakMap();

/** @param {CallOutput} output */
export function outputOf(output) {
  if (!drawn.has(output)) drawn.set(output, [output.droppedBytes > 0 && h("p.dropped", {}, `${bytes(output.droppedBytes)} of this output is not kept`), output.parts.map(partOf)]);
  return drawn.get(output);
}
