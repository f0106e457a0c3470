// The frame around the pages: signing in, finding the page for an address, and keeping it fresh.

import { call, explain, get, isStatus, Refusal, session, setSession, V1 } from "./lib/api.js";
import { icon } from "./lib/icons.js";
import { listenForShortcuts, showShortcuts } from "./lib/keyboard.js";
import { h, render } from "./lib/view.js";
import { empty, iconButton, notice, toast } from "./lib/widgets.js";
import { access } from "./pages/access.js";
import { alerts } from "./pages/alerts.js";
import { approvals } from "./pages/approvals.js";
import { sandbox } from "./pages/sandbox.js";
import { sandboxes } from "./pages/sandboxes.js";
import { score } from "./pages/score.js";
import { finishSignIn, showSignIn } from "./pages/sign-in.js";
import { templates } from "./pages/templates.js";
import { usage } from "./pages/usage.js";

const REFRESH_SECONDS = 3;
const STATUS_SECONDS = 15;
const THEME = "caisson.theme";

/** @type {{path: string, label: string, letter: string, icon: import("./lib/icons.js").IconName, shown: (status: Status) => boolean, open: (context: Context) => Page}[]} */
const PLACES = [
  { path: "sandboxes", label: "Sandboxes", letter: "s", icon: "box", shown: (s) => s.caller.role !== "approver", open: (c) => (c.path[1] ? sandbox(c) : sandboxes(c)) },
  { path: "approvals", label: "Approvals", letter: "a", icon: "inbox", shown: (s) => s.caller.role !== "agent", open: approvals },
  { path: "alerts", label: "Alerts", letter: "l", icon: "bell", shown: () => true, open: alerts },
  { path: "templates", label: "Templates", letter: "t", icon: "layers", shown: (s) => s.caller.role !== "approver", open: templates },
  { path: "score", label: "Score", letter: "v", icon: "shield", shown: (s) => s.operator, open: score },
  { path: "usage", label: "Usage", letter: "u", icon: "people", shown: (s) => s.caller.role === "admin", open: usage },
  { path: "access", label: "Access", letter: "c", icon: "key", shown: (s) => s.caller.role === "admin", open: access },
];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
/** @type {Status | undefined} */
let status;
let statusAt = 0;
/** @type {Approval[]} */
let waiting = [];
let visit = new AbortController();
let visits = 0;

const places = () => PLACES.filter((place) => status && place.shown(status));

function switchTheme() {
  const dark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = dark ? "light" : "dark"));
}

async function signOut() {
  try {
    await call("DELETE", `${V1}/sessions/${session()?.id}`);
  } catch (error) {
    // Forgetting a token that still works would only look like signing out.
    if (!isStatus(error, 401) && !isStatus(error, 404)) throw error;
  }
  setSession(null);
}

/** @param {Status} status @param {string} here @param {Child} content */
function frame({ caller, version }, here, content) {
  const skip = (/** @type {Event} */ event) => {
    event.preventDefault();
    document.querySelector("main")?.focus();
  };
  const links = places().map((place) =>
    h("a", { href: `#/${place.path}`, "aria-current": place.path === here ? "page" : null },
      icon(place.icon), h("span", {}, place.label), place.path === "approvals" && waiting.length > 0 && h("span.count", {}, waiting.length)));
  return h("div.shell", { key: "shell" },
    h("a.skip", { href: "#", onclick: skip }, "Skip to the content"),
    h("header.side", {},
      h("a.brand", { href: "#/", title: `Caisson ${version}` }, h("img", { src: "icon.svg", alt: "" }), "Caisson"),
      h("nav", { "aria-label": "Pages" }, links),
      h("div.account", {},
        h("div.who", {}, h("span.avatar", { "aria-hidden": "true" }, caller.name[0]), h("div", {}, h("strong", { title: caller.name }, caller.name), h("span.muted", {}, `${caller.role} · ${caller.team}`))),
        h("div.actions", {}, iconButton("theme", "Switch between light and dark", switchTheme), iconButton("keyboard", "Keyboard shortcuts", () => showShortcuts(places())), iconButton("leave", "Sign out", signOut)))),
    h("main", { key: visits, tabindex: -1 }, content));
}

async function loadShared() {
  if (!status || Date.now() - statusAt > STATUS_SECONDS * 1000) [status, statusAt] = [await get(`${V1}/status`), Date.now()];
  waiting = status?.caller.role === "agent" ? [] : await get(`${V1}/approvals`);
}

/** Shows a page, and refreshes it until the signal aborts. @param {Status} first @param {string[]} path @param {AbortSignal} signal */
function show(first, path, signal) {
  const place = places().find((one) => one.path === path[0]);
  let loaded = false;
  let loadedAt = 0;
  /** @type {unknown} */
  let failure;
  let queue = Promise.resolve();

  const content = () => {
    if (!page) return empty("search", "There is no such page for you", "The address is wrong, or the page is for another role.");
    if (loaded) return [failure ? notice("bad", `${explain(failure)}. What is shown may be out of date.`) : null, status?.draining && notice("warn", "The server is draining, and starts no new sandbox."), page.view()];
    return failure ? empty("warning", isStatus(failure, 404) ? "Not found" : "This page cannot be shown", `${explain(failure)}.`) : h("div.loading", { role: "progressbar", "aria-label": "Loading" });
  };
  const redraw = () => {
    if (signal.aborted) return;
    document.title = `${waiting.length ? `(${waiting.length}) ` : ""}${page?.title ?? "Not found"} · Caisson`;
    render(root, frame(status ?? first, path[0], content()));
  };
  // One load at a time, so that an old answer never replaces a newer one.
  const refresh = (due = true) => (queue = queue.then(async () => {
    if (signal.aborted) return;
    try {
      await loadShared();
      if (due) [, loaded, loadedAt] = [await page?.load(), true, Date.now()];
      failure = undefined;
    } catch (error) {
      failure = error;
    }
    redraw();
  }));
  const page = place?.open({ get status() { return status ?? first; }, get approvals() { return waiting; }, path, signal, redraw, refresh });

  // A tab that is not seen still counts approvals in its title.
  const poll = async () => {
    await refresh(!loaded || (!document.hidden && Date.now() - loadedAt >= (page?.every ?? 0) * 1000));
    const seconds = Math.max(document.hidden ? STATUS_SECONDS : REFRESH_SECONDS, failure instanceof Refusal ? failure.wait : 0);
    if (!signal.aborted) setTimeout(poll, seconds * 1000);
  };
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  redraw();
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
  poll();
}

/** @param {string} message why the person must sign in */
async function route(message = "") {
  visit.abort();
  const { signal } = (visit = new AbortController());
  visits++;
  for (const open of document.querySelectorAll("dialog")) open.close();
  try {
    await finishSignIn();
  } catch (error) {
    message = `${explain(error)}.`;
    if (session()) toast(message, "bad");
  }
  if (signal.aborted) return;
  if (!session()) return showSignIn(root, message, signal);
  try {
    if (!status) await loadShared();
  } catch (error) {
    if (signal.aborted) return;
    render(root, h("main.gate", {}, empty("warning", "The console cannot start", `${explain(error)}. It will try again.`)));
    setTimeout(() => signal.aborted || route(), REFRESH_SECONDS * 1000);
    return;
  }
  if (signal.aborted || !status) return;
  if (!/^#\/./.test(location.hash)) history.replaceState(null, "", `#/${places()[0].path}`);
  show(status, location.hash.slice(2).split("/"), signal);
}

const theme = localStorage.getItem(THEME);
if (theme) document.documentElement.dataset.theme = theme;
addEventListener("hashchange", () => route());
addEventListener("session", (event) => {
  [status, waiting] = [undefined, []];
  route(/** @type {CustomEvent<string>} */ (event).detail);
});
listenForShortcuts(places);
route();
