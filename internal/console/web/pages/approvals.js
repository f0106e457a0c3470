// The inbox. The address names the one approval that the buttons answer, so a guest that withdraws
// a request and makes another cannot slide that under a finger.

import { call, download, explain, fromBase64, send, V1 } from "../lib/api.js";
import { bytes, counted, duration, secondsUntil } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { exact, exactBytes } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge, button, dialog, empty, facts, field, heading, notice, sandboxLink, select, snippet, when } from "../lib/widgets.js";

const FIRST_SHOWN = 64 * 1024;
const MOST_SHOWN = 1024 * 1024;

/** Each kind's name, what its head and its body are, and what an approval for a time covers. @type {Record<string, string[]>} */
const KINDS = {
  http: ["HTTP request", "Request line and headers", "Body", "the same method and URL, with any body"],
  postgres: ["SQL statement", "Statement", "Body", "the same statement, with any parameters"],
  tcp: ["TCP connection", "Connection", "Body", "the same host and port"],
  mcp: ["Tool call", "Call", "Arguments", "the same call"],
  code: ["Code", "Findings", "Code", "the same code"],
  workspace: ["Change to files", "Review", "Patch", "the same review"],
};
const EXAMPLE = `allow:
  - host: api.example.com
    ask: [POST, DELETE]`;

/** @param {Approval} approval */
const kindOf = ({ kind }) => KINDS[kind] ?? [kind, "Action", "Content", "the same action"];

/** Reads the start of a body, which may be a gigabyte. @param {Approval} approval @param {number} most @param {AbortSignal} signal */
async function readBody({ id, bodySize }, most, signal) {
  const body = new Uint8Array(Math.min(bodySize, most));
  const response = await send("GET", `${V1}/approvals/${id}/body`, undefined, signal);
  const reader = /** @type {ReadableStream<Uint8Array>} */ (response.body).getReader();
  for (let at = 0; at < body.length; ) {
    const { value } = await reader.read();
    if (!value) throw new Error("the body did not arrive whole");
    body.set(value.subarray(0, body.length - at), at);
    at += value.length;
  }
  await reader.cancel();
  return body;
}

/** @param {Approval} approval */
function expiry({ expiresAt }) {
  const seconds = secondsUntil(expiresAt);
  return badge(seconds < 60 ? "bad" : "warn", `${duration(seconds)} left`);
}

/** @param {Context} context @returns {Page} */
export function approvals(context) {
  let chosen = context.path[1];
  /** @type {{size: number, lines: number, view: View} | undefined} */
  let body;
  let bodyFailure = "";
  /** @type {[import("../lib/icons.js").IconName, string, string]} */
  let outcome = ["clock", "This action no longer waits", "It was answered, it expired, or the code that asked has given up."];

  /** @param {Approval} approval @param {number} most */
  async function loadBody(approval, most) {
    try {
      const content = await readBody(approval, most, context.signal);
      const lines = content.reduce((count, byte, i) => count + Number(byte === 10 && i < content.length - 1), 1);
      [body, bodyFailure] = [{ size: content.length, lines, view: h("pre.sent", { "aria-label": "Body" }, exactBytes(content)) }, ""];
    } catch (error) {
      bodyFailure = `${explain(error)}.`;
    }
    context.redraw();
  }

  /** @param {Approval} approval @param {{approve: boolean, forSeconds?: number, reason?: string}} given */
  async function answer(approval, given) {
    await call("POST", `${V1}/approvals/${approval.id}`, given);
    outcome = given.approve ? ["check", "Approved", "The action has been let through."] : ["cross", "Denied", "The code that asked has been told."];
    await context.refresh();
  }

  /** @param {Approval} approval */
  function answers(approval) {
    const deny = () => dialog({
      title: "Deny this action", action: "Deny", danger: true, submit: ({ reason }) => answer(approval, { approve: false, reason }),
      content: field("Reason", h("input", { name: "reason", maxlength: 500, placeholder: "Optional" }), "The agent is told, and can try another way."),
    });
    const forATime = () => dialog({
      title: "Approve for a time", action: "Approve", submit: ({ seconds }) => answer(approval, { approve: true, forSeconds: Number(seconds) }),
      content: [h("p", {}, `This sandbox may then repeat ${kindOf(approval)[3]}, and no one is asked.`), field("For", select("seconds", [["600", "10 minutes"], ["3600", "1 hour"], ["28800", "8 hours"]]))],
    });
    const isOwn = approval.requester.toLowerCase() === context.status.caller.name.toLowerCase();
    const canApprove = !isOwn && (body || !approval.bodySize);
    return h("footer.answers", {},
      h("span.muted", {}, isOwn ? "You made this sandbox, so another person must approve." : body ? `${kindOf(approval)[2]}: ${bytes(approval.bodySize)}, ${body.size < approval.bodySize ? "shown in part" : counted(body.lines, "line")}` : ""),
      h("div.actions", {}, button("cross", "Deny", deny, "danger"), canApprove && [button(null, "For a time…", forATime), button("check", "Approve", () => answer(approval, { approve: true }), "primary")]));
  }

  /** @param {Approval} approval */
  function bodyOf(approval) {
    const shown = body?.size ?? 0;
    return [
      h("h3", {}, kindOf(approval)[2], button("download", "Download", () => download(`${V1}/approvals/${approval.id}/body`, `${approval.id}.bin`), "quiet")),
      bodyFailure ? notice("bad", bodyFailure) : null,
      body && shown < approval.bodySize && notice("warn", h("span", {}, `Only the first ${bytes(shown)} of ${bytes(approval.bodySize)} are shown, and all of it is sent. Download it to see the rest.`),
        shown < MOST_SHOWN && button(null, "Show more", () => loadBody(approval, MOST_SHOWN))),
      body?.view,
      h("p.muted.mono.digest", {}, `SHA-256 ${approval.bodySHA256}`),
    ];
  }

  /** @param {Approval} approval */
  const detail = (approval) =>
    h("article.card.approval", { key: approval.id },
      h("header", {}, h("div.actions", {}, badge("plain", kindOf(approval)[0]), expiry(approval)), h("h2.mono", {}, exact(approval.summary))),
      facts([
        ["Asked by", approval.requester],
        ["Sandbox", context.status.caller.role === "admin" && approval.kind !== "workspace" ? sandboxLink(approval.sandbox) : h("span.mono", {}, approval.sandbox)],
        ["Held by", exact(approval.rule)], ["Asked", when(approval.createdAt)],
      ]),
      h("div.content", {},
        h("h3", {}, kindOf(approval)[1]), h("pre.sent", { "aria-label": "Head" }, exactBytes(fromBase64(approval.head ?? ""))),
        approval.bodySize > 0 && bodyOf(approval)),
      answers(approval));

  /** @param {Approval} approval */
  const row = (approval) =>
    h("a", { key: approval.id, href: `#/approvals/${approval.id}`, "data-row": true, "aria-current": approval.id === chosen ? "true" : null },
      h("span.mono.summary", {}, exact(approval.summary)), h("span.line", {}, h("span.muted.clip", {}, approval.requester), expiry(approval)));

  return {
    title: "Approvals",
    async load() {
      if (!chosen && context.approvals.length && matchMedia("(width > 900px)").matches) {
        chosen = context.approvals[0].id;
        history.replaceState(null, "", `#/approvals/${chosen}`);
      }
      const approval = context.approvals.find(({ id }) => id === chosen);
      if (approval?.bodySize && !body) await loadBody(approval, FIRST_SHOWN);
    },
    view() {
      const all = context.approvals;
      const approval = all.find(({ id }) => id === chosen);
      const top = heading("Approvals", "Actions that wait for a person. What you see is what is sent, with secrets shown by name.");
      if (!chosen && !all.length) return [top, empty("inbox", "Nothing is waiting", ["A rule with ", h("code", {}, "ask"), " in a profile's egress holds a request here until someone answers."], snippet(EXAMPLE))];
      const settled = () => empty(...outcome, h("a.button", { href: all.length ? `#/approvals/${all[0].id}` : "#/approvals" }, all.length ? `Next of ${all.length}` : "Back to the inbox"));
      return h("div.inbox", { class: chosen ? "reading" : "" },
        top,
        h("a.back", { href: "#/approvals" }, icon("back"), "Approvals"),
        all.length > 0 && h("nav.card.queue", { "aria-label": "Waiting actions" }, all.map(row)),
        chosen && (approval ? detail(approval) : settled()));
    },
  };
}
