// Says what the cells have left behind that could still run.
"use strict";

const process = require("node:process");

/** @type {string[]} */
let own = [];
let workers = 0;

/** Takes what is active now as the kernel's own. */
function watch() {
  // Requests end by themselves, and a cell's must not pass for them later.
  own = process.getActiveResourcesInfo().filter((kind) => kind === "PipeWrap" || kind === "MessagePort");
  process.on("worker", (worker) => {
    workers++;
    worker.once("exit", () => workers--);
  });
}

/** Returns "" if there is nothing. */
function describe() {
  const active = process.getActiveResourcesInfo();
  for (const kind of own) {
    if (active.includes(kind)) active.splice(active.indexOf(kind), 1);
  }
  if (workers > 0) return "a worker thread";
  return active.length > 0 ? `an active ${active[0]}` : "";
}

module.exports = { describe, watch };
