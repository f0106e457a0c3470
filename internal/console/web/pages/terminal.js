// A shell in a sandbox. The emulator is in a frame with no origin, and this passes bytes between it and the server.

import { call, explain, Refusal, send, toBase64, V1 } from "../lib/api.js";
import { h } from "../lib/view.js";
import { button, empty, notice } from "../lib/widgets.js";

const MOST_INPUT = 32 * 1024;
const PIECE = 16 * 1024;
// After Ctrl-C, what a flood has left in the network's buffers is skipped for as long as more follows this soon.
const SKIP_MILLISECONDS = 250;
const MOST_SKIP_MILLISECONDS = 5000;

/** @param {Uint8Array} first @param {Uint8Array} second */
const joined = (first, second) => Uint8Array.from([...first, ...second]);

/** @param {Context} context @param {string} id */
export function terminal(context, id) {
  const route = `${V1}/sandboxes/${id}/terminals`;
  let opened = 0;
  let ending = "";
  let hangUp = new AbortController();
  /** @type {string | null} */
  let pid = null;
  let typed = new Uint8Array();
  /** @type {object | null} */
  let size = null;
  let sending = false;
  let written = () => {};
  let interrupted = false;

  const frame = () => /** @type {HTMLIFrameElement | null} */ (document.querySelector("iframe.terminal"));
  const end = (/** @type {string} */ why) => {
    [ending, pid] = [ending || why, null];
    hangUp.abort();
    written();
    context.redraw();
  };

  /** Waits out the team's request rate. @param {object} body */
  async function patiently(body) {
    for (const to = pid; pid === to; ) {
      try {
        return await call("POST", `${route}/${to}`, body);
      } catch (error) {
        if (!(error instanceof Refusal) || error.status !== 429) throw error;
        await new Promise((resolve) => setTimeout(resolve, Math.max(1, error.wait) * 1000));
      }
    }
  }

  // One call at a time keeps the keys in order.
  async function flush() {
    if (sending) return;
    sending = true;
    try {
      while (pid && (size || typed.length)) {
        const body = size ? { size } : { data: toBase64(typed.subarray(0, MOST_INPUT)) };
        if (size) size = null;
        else typed = typed.subarray(MOST_INPUT);
        await patiently(body);
      }
    } catch (error) {
      end(`${explain(error)}.`);
    } finally {
      sending = false;
    }
  }

  /** Waiting for the emulator slows a flood down at its source. @param {Uint8Array} bytes */
  const write = (bytes) => new Promise((resolve) => {
    written = () => resolve(null);
    frame()?.contentWindow?.postMessage(bytes, "*");
  });

  /** @param {ReadableStreamDefaultReader<Uint8Array>} reader @param {AbortSignal} signal */
  async function pump(reader, signal) {
    let next = reader.read();
    /** Returns the end of what has piled up. @param {Uint8Array} tail */
    const skip = async (tail) => {
      for (const giveUp = Date.now() + MOST_SKIP_MILLISECONDS; Date.now() < giveUp; next = reader.read()) {
        const more = await Promise.race([next, new Promise((resolve) => setTimeout(resolve, SKIP_MILLISECONDS))]);
        if (!more?.value) break;
        tail = joined(tail.subarray(-PIECE), more.value.subarray(-PIECE));
      }
      return tail.subarray(-PIECE);
    };
    for (let { value } = await next; value; { value } = await next) {
      next = reader.read();
      for (let rest = value; rest.length && !signal.aborted; rest = rest.subarray(PIECE)) {
        if (interrupted && value.length > PIECE) rest = await skip(rest);
        interrupted = false;
        await write(rest.slice(0, PIECE));
      }
    }
  }

  /** @param {object} firstSize */
  async function run(firstSize) {
    const { signal } = hangUp;
    let why = "The terminal has closed.";
    try {
      const response = await send("POST", route, firstSize, signal);
      pid = response.headers.get("Caisson-Pid");
      flush();
      await pump(/** @type {ReadableStream<Uint8Array>} */ (response.body).getReader(), signal);
    } catch (error) {
      why = `${explain(error)}.`;
    }
    if (!signal.aborted) end(why);
  }

  addEventListener("message", ({ source, data }) => {
    if (!source || source !== frame()?.contentWindow) return;
    if (data.missing) end("This build of Caisson has no terminal. Install npm and run make build, or use caisson shell.");
    else if (data.ready) run(data.ready);
    else if (data.written) written();
    else if (data.leave) /** @type {HTMLElement | null} */ (document.querySelector(".tabs [aria-pressed=true]"))?.focus();
    else if (data.size) size = data.size;
    else if (typeof data.keys === "string" && !ending) typed = joined(typed, new TextEncoder().encode(data.keys));
    interrupted ||= data.keys === "\x03";
    flush();
  }, { signal: context.signal });
  context.signal.addEventListener("abort", () => hangUp.abort());

  const open = () => {
    [opened, ending, typed, size, hangUp] = [opened + 1, "", new Uint8Array(), null, new AbortController()];
    context.redraw();
  };

  return {
    /** @param {Sandbox} box */
    view(box) {
      const opener = box.state === "running" && button("terminal", opened ? "Open another" : "Open a shell", open, opened ? "" : "primary");
      if (!opened && !opener) return empty("terminal", `This sandbox ${box.state === "paused" ? "is paused" : "has ended"}`, "A shell needs one that runs.");
      if (!opened) return empty("terminal", "A shell in this sandbox", "It is recorded under your name, and you can then no longer approve this sandbox's requests.", opener);
      return h("div.shell-pane", {},
        ending ? notice("plain", h("span", {}, ending), opener) : null,
        h("iframe.terminal", { key: opened, src: "terminal/frame.html", sandbox: "allow-scripts", title: "Terminal" }),
        h("p.muted", {}, h("kbd", {}, "Shift"), h("kbd", {}, "Esc"), " leaves the terminal. Leaving this page ends the shell."));
    },
  };
}
