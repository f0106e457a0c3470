// Calls to the server, and the session that they carry.

const STORED = "caisson.session.v1";

export const V1 = "/caisson/v1";

export class Refusal extends Error {
  /** @param {number} status zero if the server was not reached @param {string} message @param {number} wait in seconds */
  constructor(status, message, wait = 0) {
    super(message);
    this.status = status;
    this.wait = wait;
  }
}

/** @param {unknown} error @param {number} status */
export const isStatus = (error, status) => error instanceof Refusal && error.status === status;

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.charAt(0).toUpperCase() + message.slice(1);
}

/** @returns {Session | null} */
export function session() {
  try {
    return JSON.parse(localStorage.getItem(STORED) ?? "null");
  } catch {
    return null;
  }
}

/** Tells this tab, as the browser tells the others. @param {Session | null} next @param {string} reason */
export function setSession(next, reason = "") {
  if (next) localStorage.setItem(STORED, JSON.stringify(next));
  else localStorage.removeItem(STORED);
  dispatchEvent(new CustomEvent("session", { detail: reason }));
}

addEventListener("storage", (event) => {
  if (event.key === STORED || event.key === null) dispatchEvent(new CustomEvent("session", { detail: "" }));
});

/** Returns a response that succeeded. @param {string} method @param {string} path @param {unknown} [body] @param {AbortSignal} [signal] */
export async function send(method, path, body, signal) {
  const token = path.startsWith(`${V1}/sign-in`) ? undefined : session()?.token;
  const headers = { ...(token && { "X-API-Key": token }), ...(body !== undefined && { "Content-Type": "application/json" }) };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal, cache: "no-store", redirect: "error" }).catch(() => {
    throw new Refusal(0, "the server cannot be reached");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  if (response.status === 401 && token && token === session()?.token) setSession(null, "Your session has ended. Sign in again.");
  throw new Refusal(response.status, answer.message ?? `the server answered ${response.status}`, Number(response.headers.get("Retry-After")) || 0);
}

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const text = await (await send(method, path, body)).text();
  return text ? JSON.parse(text) : null;
}

/** @param {string} path @param {Record<string, string | number | undefined>} query */
export function get(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined || value === "" ? [] : [[name, String(value)]]));
  return call("GET", given.length ? `${path}?${new URLSearchParams(given)}` : path);
}

/** Saves an answer as a file, with a type that no browser shows as a page. @param {string} path @param {string} name */
export async function download(path, name) {
  const content = await (await send("GET", path)).blob();
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {string} base64 */
export const fromBase64 = (base64) => Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));

/** @param {Uint8Array} bytes */
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
