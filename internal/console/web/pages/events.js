// Audit events, in words.

import { bytes, counted, duration, elapsed, words } from "../lib/format.js";
import { coloured, exact } from "../lib/text.js";
import { h } from "../lib/view.js";
import { badge } from "../lib/widgets.js";

/** @typedef {{event: TimelineEvent, end?: TimelineEvent, repeats: number}} Step */
/** @typedef {{icon: import("../lib/icons.js").IconName, title: Child, groups: string[], tone?: string, note?: Child, outcome?: Child, code?: Child}} Shown */

const OPENS = ["cell.start", "command.start", "command.attach", "egress.connect", "file.write", "file.read"];
const CLOSES = ["cell.end", "command.end", "egress.close", "file.transfer"];
const LOGIN_SHELL = "/bin/sh -c 'command -v bash >/dev/null && exec bash -l; exec sh -l'";
const REPEATABLE = ["egress.denied", "egress.request", "sandbox.timeout", "port.request"];

/** Joins each start with its end, and folds repeats. @param {TimelineEvent[]} events */
export function toSteps(events) {
  /** @type {Step[]} */
  const steps = [];
  /** @type {Map<string, Step[]>} */
  const open = new Map();
  for (const event of events) {
    const { action, details } = event;
    const key = details.call ?? (action.startsWith("file.") ? `file ${text(details.path)}` : `${details.host}:${details.port}`);
    const begun = CLOSES.includes(action) && open.get(key)?.shift();
    const last = steps.at(-1);
    if (begun) {
      begun.end = event;
    } else if (REPEATABLE.includes(action) && last?.event.action === action && JSON.stringify(last.event.details) === JSON.stringify(details)) {
      last.repeats++;
    } else {
      const step = { event, repeats: 1 };
      steps.push(step);
      // A transfer that failed has no end, and must not take the next one's.
      if (OPENS.includes(action)) open.set(key, [...(action.startsWith("file.") ? [] : (open.get(key) ?? [])), step]);
    }
  }
  return steps;
}

/** Of a long text, the log has the start. @param {any} value @returns {string} */
function text(value) {
  if (typeof value?.start === "string") return `${value.start.replaceAll("\0", " ")}… (${bytes(value.bytes)} in all)`;
  return typeof value === "object" && value !== null ? JSON.stringify(value) : String(value ?? "");
}

/** @param {any} value */
const quoted = (value) => h("span.mono", {}, exact(text(value).slice(0, 400)));

/** @param {Record<string, any>} details */
const endpoint = ({ host, port, method, path }) => quoted(`${method ? `${method} ` : ""}${text(host)}${port && port !== 443 && port !== 80 ? `:${port}` : ""}${text(path)}`);

/** The SDKs wrap each command in a login shell. @param {any} argv */
function commandLine(argv) {
  if (!Array.isArray(argv)) return text(argv);
  if (argv.length === 4 && argv.slice(0, 3).join(" ") === "/bin/bash -l -c") return argv[3];
  return argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

/** @param {Step} step */
function outcomeOfCall({ event, end }) {
  if (!end) return null;
  const { error, limit, raised, kernelDied, exit } = end.details;
  const reached = limit || exit?.limit;
  const failure = error ? "Cut short" : reached ? `Limit: ${reached}` : kernelDied ? "Kernel died" : raised ? "Raised" : exit?.signal ? `Signal ${exit.signal}` : exit?.code ? `Exit ${exit.code}` : "";
  return [failure ? h("span.badge.bad", { title: error }, failure) : null, h("span.muted", {}, elapsed((Date.parse(end.time) - Date.parse(event.time)) / 1000))];
}

/** @param {Record<string, any>} details */
const traffic = ({ sent, received }) => h("span.muted", {}, `↑ ${bytes(sent ?? 0)}  ↓ ${bytes(received ?? 0)}`);

/** @param {Record<string, any>} details */
function listed(details) {
  const pairs = Object.entries(details).filter(([name, value]) => name !== "call" && !["", "{}", "[]"].includes(text(value)));
  return pairs.length ? exact(pairs.map(([name, value]) => `${name}: ${text(value).slice(0, 200)}`).join(" · ")) : null;
}

/** @type {Record<string, string>} */
const FILE_VERBS = { write: "Wrote", read: "Read", remove: "Removed", mkdir: "Made the folder", move: "Moved", watch: "Watched" };

/** @param {Step} step @returns {Shown} */
export function describe(step) {
  const { action, details: d, principal } = step.event;
  const [family, verb] = action.split(".");
  switch (action) {
    case "cell.start":
      return { icon: "code", tone: "accent", groups: ["Code"], title: d.language ? exact(`${words(text(d.language))} cell`) : "Cell", code: coloured(text(d.code)), outcome: outcomeOfCall(step) };
    case "command.start":
      if (d.terminal) return { icon: "terminal", groups: ["Code"], title: `${principal} opened a terminal`, note: commandLine(d.argv) !== LOGIN_SHELL && exact(commandLine(d.argv)) };
      return { icon: "terminal", tone: "accent", groups: ["Code"], title: "Command", code: coloured(commandLine(d.argv)), outcome: outcomeOfCall(step) };
    case "command.attach":
      return { icon: "terminal", groups: ["Code"], title: "Attached to a command", code: exact(d.pid ? `pid ${d.pid}` : text(d.tag)), outcome: outcomeOfCall(step) };
    case "command.signal":
      return { icon: "terminal", groups: ["Code"], title: [`${principal} sent signal ${d.signal} to `, quoted(d.pid ?? d.tag)] };
    case "egress.connect":
      return { icon: "globe", groups: ["Network"], title: ["Connected to ", endpoint(d)], outcome: step.end && traffic(step.end.details), note: step.end?.details.error && exact(text(step.end.details.error)) };
    case "egress.close":
      return { icon: "globe", groups: ["Network"], title: ["Closed a connection to ", endpoint(d)], outcome: traffic(d) };
    case "egress.request":
      return { icon: "globe", groups: ["Network"], title: ["Sent ", endpoint(d)], outcome: d.secrets && badge("accent", `With ${d.secrets.join(", ")}`) };
    case "egress.statement":
      return { icon: "globe", groups: ["Network"], title: ["Statement on ", endpoint(d)], code: exact(text(d.sql)) };
    case "egress.denied":
      return { icon: "blocked", tone: "bad", groups: ["Network", "Security"], title: ["Refused ", endpoint(d)], note: exact([d.rule, d.reason].filter(Boolean).map(text).join(": ")) };
    case "approval.request":
      return { icon: "inbox", tone: "warn", groups: ["Network", "Security"], title: ["Held for approval: ", quoted(d.summary)] };
    case "approval.answer":
      return {
        icon: d.approve ? "check" : "cross", tone: d.approve ? "good" : "bad", groups: ["Network", "Security"],
        title: `${d.approve ? "Approved" : "Denied"} by ${principal}${d.seconds ? `, for ${duration(d.seconds)}` : ""}`, note: d.reason && exact(text(d.reason)),
      };
    case "approval.expire":
    case "approval.withdraw":
      return { icon: "clock", groups: ["Network", "Security"], title: verb === "expire" ? "No one answered in time" : "The held action was withdrawn" };
    case "alert.raised":
      return { icon: "bell", tone: "warn", groups: ["Security"], title: [`Alert: ${words(text(d.kind)).toLowerCase()} `, d.subject && quoted(d.subject)] };
    case "guard.finding":
      return { icon: "shield", tone: "warn", groups: ["Security"], title: `The guard found ${counted(d.count ?? 1, "match", "matches")}: ${d.kind}`, note: `Rule ${d.rule}, in the ${d.channel}; action: ${d.action}` };
    case "precheck.finding":
      return { icon: "shield", tone: "warn", groups: ["Code", "Security"], title: exact(`Checked before running: it ${text(d.message)}`), note: `Rule ${d.rule}, of ${d.severity} severity; action: ${d.action}` };
    case "sandbox.create":
      return { icon: "play", tone: "good", groups: [], title: [`Started by ${principal} from `, quoted(d.template)] };
    case "sandbox.mark":
      return { icon: "shield", groups: ["Security"], title: `Has now seen ${["private", "untrusted"].filter((mark) => d[mark]).join(" and ")} data`, note: listed(d) };
    case "sandbox.timeout":
      return { icon: "clock", groups: [], title: `Its deadline was set to ${new Date(d.deadline).toLocaleString()}` };
    case "sandbox.kill":
      return { icon: "stop", groups: [], title: `${principal} asked for its end` };
    case "sandbox.end":
      return { icon: "stop", groups: [], title: `Ended: ${text(d.cause)}` };
    case "sandbox.pause":
    case "sandbox.resume":
      return { icon: verb === "pause" ? "pause" : "play", groups: [], title: verb === "pause" ? "Paused" : "Resumed", note: d.cause && `Cause: ${text(d.cause)}` };
  }
  if (family === "file" && Object.hasOwn(FILE_VERBS, verb)) {
    const title = [`${FILE_VERBS[verb]} `, quoted(d.path), d.to && [" to ", quoted(d.to)]];
    return { icon: "file", groups: ["Files"], title, outcome: step.end && h("span.muted", {}, bytes(step.end.details.bytes)) };
  }
  const rest = { title: words(action), note: listed(d) };
  if (verb === "denied") return { icon: "blocked", tone: "bad", groups: ["Security", "Network"], ...rest };
  if (family === "egress" || family === "port") return { icon: "globe", groups: ["Network"], ...rest };
  return family === "file" ? { icon: "file", groups: ["Files"], ...rest } : { icon: "info", groups: family === "alert" ? ["Security"] : [], ...rest };
}
