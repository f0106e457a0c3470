// Shortcuts. None answers an approval, ends a sandbox or changes anything.

import { h } from "./view.js";
import { dialog } from "./widgets.js";

/** @typedef {{path: string, label: string, letter: string}} Place */

/** @param {Place[]} places */
export function showShortcuts(places) {
  const rows = [
    ...places.map(({ label, letter }) => [label, "g", letter]),
    ["Next or previous row", "j", "k"], ["Open the row", "Enter"], ["Search", "/"], ["Back to the list", "Esc"], ["Leave the terminal", "Shift", "Esc"], ["This list", "?"],
  ];
  const content = h("dl.facts", {}, rows.map(([what, ...keys]) => h("div", {}, h("dt", {}, what), h("dd", {}, keys.map((key) => h("kbd", {}, key))))));
  dialog({ title: "Keyboard shortcuts", content });
}

/** @param {number} step */
function moveAmongRows(step) {
  const rows = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-row]")]);
  const at = rows.findIndex((row) => row === document.activeElement);
  rows[Math.max(0, Math.min(rows.length - 1, at + step))]?.focus();
}

/** @param {() => Place[]} places */
export function listenForShortcuts(places) {
  let previous = "";
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog") || !places().length) return;
    if (target instanceof HTMLElement && target.matches("input, select, textarea")) {
      if (key === "Escape") target.blur();
      return;
    }
    const place = previous === "g" && places().find(({ letter }) => letter === key);
    previous = key;
    if (place) location.hash = `#/${place.path}`;
    else if (key === "j" || key === "k") moveAmongRows(key === "j" ? 1 : -1);
    else if (key === "/") /** @type {HTMLElement | null} */ (document.querySelector("input[type=search]"))?.focus();
    else if (key === "Escape") /** @type {HTMLElement | null} */ (document.querySelector("a.back"))?.click();
    else if (key === "?") showShortcuts(places());
    else return;
    event.preventDefault();
  });
}
