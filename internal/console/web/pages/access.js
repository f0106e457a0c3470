// The team's keys, and who is signed in.

import { call, get, session, V1 } from "../lib/api.js";
import { secondsUntil, words } from "../lib/format.js";
import { h } from "../lib/view.js";
import { badge, button, dialog, field, heading, section, select, snippet, table, toast, when } from "../lib/widgets.js";

const BUILT_IN = ["admin", "agent", "operator"];

/** @param {{role: Role}} holder */
const roleBadge = ({ role }) => badge(role === "admin" ? "accent" : "plain", words(role));

/** @param {Context} context @returns {Page} */
export function access(context) {
  /** @type {Key[]} */
  let keys;
  /** @type {Session[]} */
  let sessions;

  const newKey = () => dialog({
    title: "New key",
    action: "Make key",
    content: [
      field("Name", h("input", { name: "name", required: true, spellcheck: "false" }), "The principal in the audit log. Name a person's key by their email address, so that they cannot approve its requests."),
      field("Role", select("role", [["agent", "Agent: uses sandboxes"], ["approver", "Approver: answers approvals"], ["admin", "Admin: both, and manages keys"]])),
      field("Profiles", h("input.mono", { name: "profiles", placeholder: "All of the team's", spellcheck: "false" })),
      field("Expires", select("days", [["90", "In 90 days"], ["1", "In a day"], ["30", "In 30 days"], ["365", "In a year"], ["", "Never"]])),
    ],
    async submit({ name, role, profiles, days }) {
      const expiresAt = days ? new Date(Date.now() + Number(days) * 86_400_000).toISOString() : undefined;
      /** @type {Key} */
      const key = await call("POST", `${V1}/keys`, { name, role, expiresAt, profiles: profiles ? profiles.split(/[\s,]+/).filter(Boolean) : undefined });
      await context.refresh();
      dialog({ title: `The key for ${key.name}`, content: [h("p", {}, "Copy it now. The server keeps only its hash."), snippet(key.secret ?? "")] });
    },
  });
  /** @param {string} action @param {string} title @param {string} effect @param {string} path */
  const remover = (action, title, effect, path) => {
    const submit = async () => {
      await call("DELETE", path);
      toast("Done");
      await context.refresh();
    };
    return button(null, action, () => dialog({ title, action, danger: true, content: h("p", {}, effect), submit }), "quiet danger");
  };

  /** @type {[string, (key: Key) => Child, string?][]} */
  const keyColumns = [
    ["Name", (key) => h("div.stack", {}, h("strong", {}, key.name), h("span.muted.mono", {}, key.id))],
    ["Role", roleBadge],
    ["Profiles", (key) => key.profiles?.join(", ") ?? "All", "wide"],
    ["Made", (key) => when(key.createdAt), "wide"],
    ["Expires", ({ expiresAt }) => (!expiresAt ? "Never" : secondsUntil(expiresAt) > 0 ? when(expiresAt) : badge("bad", "Expired")), "wide"],
    ["", (key) => (BUILT_IN.includes(key.id) ? h("span.muted", {}, "Built in") : remover("Revoke", `Revoke the key ${key.name}?`, "It stops working at once, and so do its sessions.", `${V1}/keys/${key.id}`)), "end"],
  ];
  /** @type {[string, (one: Session) => Child, string?][]} */
  const sessionColumns = [
    ["Name", (one) => h("div.stack", {}, h("strong", {}, one.name), h("span.muted", {}, one.method === "oidc" ? "Single sign-on" : "With a key"))],
    ["Role", roleBadge],
    ["Signed in", (one) => when(one.createdAt), "wide"],
    ["Expires", (one) => when(one.expiresAt), "wide"],
    ["", (one) => (one.id === session()?.id ? h("span.muted", {}, "This browser") : remover("End session", `End this session of ${one.name}?`, "They can sign in again while their key, or their account at the provider, lets them.", `${V1}/sessions/${one.id}`)), "end"],
  ];

  return {
    title: "Access",
    every: 10,
    async load() {
      [keys, sessions] = await Promise.all([get(`${V1}/keys`), get(`${V1}/sessions`)]);
    },
    view: () => [
      heading("Access", `Who can act in the team ${context.status.caller.team}.`, button("plus", "New key", newKey, "primary")),
      section("Keys", table(keyColumns, keys, (key) => key.id)),
      section("Signed in", table(sessionColumns, sessions, (one) => one.id)),
    ],
  };
}
