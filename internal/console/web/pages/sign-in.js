// Signing in: with a key, with a one-time link, or at the identity provider.

import { call, explain, get, setSession, V1 } from "../lib/api.js";
import { h, render } from "../lib/view.js";
import { field, notice } from "../lib/widgets.js";

// Only the tab that started a sign-in has this, so no other site can make it finish one.
const ATTEMPT = "caisson.attempt.v1";

/** @param {object} proof */
const signIn = async (proof) => setSession(await call("POST", `${V1}/sign-in`, proof));

/** Uses a link's code or a provider's answer, if the address has one, and takes it out of the history. */
export async function finishSignIn() {
  const link = /^#link=(\w+)$/.exec(location.hash)?.[1];
  const answer = new URLSearchParams(location.search);
  if (link) {
    history.replaceState(null, "", location.pathname);
    await signIn({ link });
  } else if (answer.has("state") || answer.has("error")) {
    const { attempt, hash } = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
    sessionStorage.removeItem(ATTEMPT);
    history.replaceState(null, "", location.pathname + (hash ?? ""));
    // Anyone can write an address, so its words are shown only after a sign-in that was started here.
    if (!attempt) throw new Error("this sign-in was not started in this tab: start again");
    if (answer.has("error")) throw new Error(`the identity provider refused: ${(answer.get("error_description") ?? answer.get("error"))?.slice(0, 300)}`);
    await signIn({ oidc: { attempt, state: answer.get("state"), code: answer.get("code") } });
  }
}

/** @param {string} home the origin that the provider sends people back to */
async function goToProvider(home) {
  if (new URL(home).origin !== location.origin) return location.assign(`${home}/console/${location.hash}`);
  const { url, attempt } = await call("POST", `${V1}/sign-in/oidc`);
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ attempt, hash: location.hash }));
  location.assign(url);
}

/** @param {HTMLElement} root @param {string} message @param {AbortSignal} signal */
export async function showSignIn(root, message, signal) {
  /** @type {{oidc: boolean, url?: string}} */
  const options = await get(`${V1}/sign-in`).catch(() => ({ oidc: false }));
  const attempt = (/** @type {(target: HTMLFormElement) => Promise<void>} */ work) => async (/** @type {Event} */ event) => {
    event.preventDefault();
    await work(/** @type {HTMLFormElement} */ (event.target)).catch((error) => draw(`${explain(error)}.`));
  };
  const withKey = attempt((form) => signIn({ key: String(new FormData(form).get("key")).trim() }));
  const draw = (/** @type {string} */ failure) => {
    if (signal.aborted) return;
    render(root, h("main.gate", { key: "gate" },
      h("form.card", { onsubmit: withKey },
        h("img", { src: "icon.svg", alt: "" }), h("h1", {}, "Sign in to Caisson"), failure ? notice("bad", failure) : null,
        options.oidc && [h("button.button.primary", { type: "button", onclick: attempt(() => goToProvider(options.url ?? "")) }, "Continue with single sign-on"), h("div.or", {}, "or")],
        field("API key", h("input.mono", { name: "key", type: "password", required: true, pattern: ".*\\S.*", autocomplete: "current-password", placeholder: "e2b_…" })),
        h("button.button", { class: options.oidc ? "" : "primary" }, "Sign in")),
      h("p.muted", {}, "On the server's machine, ", h("code", {}, "caisson console"), " prints a one-time link.")));
  };
  document.title = "Sign in · Caisson";
  draw(message);
  if (!signal.aborted) /** @type {HTMLElement | null} */ (root.querySelector("button[type=button], input"))?.focus();
}
