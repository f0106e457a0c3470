// The pieces that pages share.

import { explain } from "./api.js";
import { relative } from "./format.js";
import { icon } from "./icons.js";
import { h, render } from "./view.js";

/** @typedef {import("./icons.js").IconName} IconName */
/** @typedef {"good" | "warn" | "bad" | "accent" | "plain"} Tone */

/** @param {Child} title @param {Child} lead @param {Child[]} actions */
export const heading = (title, lead, ...actions) =>
  h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p.lead", {}, lead)), h("div.actions", {}, actions));

/** @param {string} title @param {Child} content @param {Child[]} actions */
export const section = (title, content, ...actions) =>
  h("section.section", { "aria-label": title }, h("header", {}, h("h2", {}, title), h("div.actions", {}, actions)), content);

/** @param {Tone} tone @param {Child} text */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

/** @param {Tone} tone @param {Child[]} content */
export const notice = (tone, ...content) =>
  h("div.notice", { class: tone, role: tone === "bad" ? "alert" : null }, icon(tone === "warn" || tone === "bad" ? "warning" : "info"), h("div", {}, content));

/** @param {IconName} name @param {string} title @param {Child} text @param {Child[]} more */
export const empty = (name, title, text, ...more) =>
  h("div.card.empty", {}, h("div.emblem", {}, icon(name)), h("h2", {}, title), h("p", {}, text), more);

/** @param {string} label @param {Child} value @param {Child} note @param {string} [href] */
export const tile = (label, value, note, href) =>
  h(href ? "a.card.tile" : "div.card.tile", { href }, h("span.label", {}, label), h("strong", {}, value), h("span.muted", {}, note));

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) => h("dl.facts", {}, pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** @param {string} id */
export const sandboxLink = (id) => h("a.mono", { href: `#/sandboxes/${encodeURIComponent(id)}` }, id);

/**
 * @template T
 * @param {[string, (row: T) => Child, string?][]} columns each a title, its cell and its class
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 */
export function table(columns, rows, keyOf) {
  const head = h("tr", {}, columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title)));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, columns.map(([, cell, style]) => h("td", { class: style }, cell(row)))));
  return h("div.card.scroll", {}, h("table.list", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {string} label @param {string[]} choices @param {string} chosen @param {(choice: string) => void} choose */
export const segments = (label, choices, chosen, choose) =>
  h("div.segments", { role: "group", "aria-label": label },
    choices.map((choice) => h("button", { type: "button", "aria-pressed": String(choice === chosen), onclick: () => choose(choice) }, choice)));

/** @param {string} label @param {Child} control @param {string} [hint] */
export const field = (label, control, hint) => h("label.field", {}, h("span", {}, label), control, hint && h("small.muted", {}, hint));

/** @param {string} name @param {[string, string][]} options each a value and its label */
export const select = (name, options) => h("select", { name }, options.map(([value, label]) => h("option", { value }, label)));

/** @param {string} text @param {Tone} tone */
export function toast(text, tone = "good") {
  const element = document.createElement("div");
  render(element, h("div.toast", { class: tone }, icon(tone === "good" ? "check" : "warning"), text));
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), tone === "good" ? 3500 : 10_000);
}

/** Returns a handler that ignores a second press while it works, and says why it failed. @param {() => unknown} work */
function act(work) {
  return async (/** @type {Event} */ event) => {
    event.preventDefault();
    const target = /** @type {HTMLElement} */ (event.currentTarget);
    if (target.ariaBusy) return;
    target.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      toast(explain(error), "bad");
    } finally {
      target.ariaBusy = null;
    }
  };
}

/** @param {IconName | null} name @param {string} label @param {() => unknown} work @param {string} style */
export const button = (name, label, work, style = "") =>
  h("button.button", { key: label, type: "button", class: style, onclick: act(work) }, name && icon(name), label);

/** @param {IconName} name @param {string} label @param {() => unknown} work */
export const iconButton = (name, label, work) =>
  h("button.button.quiet", { type: "button", title: label, "aria-label": label, onclick: act(work) }, icon(name));

/** Text to be copied. @param {string} text */
export const snippet = (text) =>
  h("div.snippet", {}, h("pre", {}, text), iconButton("copy", "Copy", async () => {
    if (!navigator.clipboard) throw new Error("the browser lets only a page with TLS copy: select the text instead");
    await navigator.clipboard.writeText(text);
    toast("Copied");
  }));

/**
 * Opens a form, which stays open with what was typed if submit fails. With no action it only tells.
 * @param {{title: string, content: Child, action?: string, danger?: boolean, submit?: (values: Record<string, string>) => unknown}} options
 */
export function dialog({ title, content, action, danger, submit }) {
  const element = document.body.appendChild(document.createElement("dialog"));
  element.ariaLabel = title;
  element.onclose = () => element.remove();
  let busy = false;
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    if (busy) return;
    const values = Object.fromEntries([...new FormData(/** @type {HTMLFormElement} */ (event.target))].map(([name, value]) => [name, String(value).trim()]));
    try {
      draw("", true);
      await submit?.(values);
      element.close();
    } catch (error) {
      draw(explain(error), false);
    }
  };
  const draw = (/** @type {string} */ failure, /** @type {boolean} */ working) => {
    busy = working;
    render(element, h("form", { onsubmit }, h("h2", {}, title), content, failure ? notice("bad", failure) : null,
      h("div.actions", {},
        h("button.button", { type: "button", onclick: () => element.close() }, action ? "Cancel" : "Close"),
        action && h("button.button", { class: danger ? "danger solid" : "primary", "aria-busy": working ? "true" : null }, action))));
  };
  draw("", false);
  element.showModal();
}
