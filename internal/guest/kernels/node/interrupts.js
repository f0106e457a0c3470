// Turns SIGINT into the end of the running cell, whatever that cell is doing.
//
// process.on("SIGINT") needs an idle event loop, and vm's breakOnSigint covers only the code before
// the first await. So a sleeping thread receives the signal. It first asks the main thread to end the
// cell, and if that gets no answer, has the inspector unwind the JavaScript that is hogging it.
"use strict";

const inspector = require("node:inspector");
const vm = require("node:vm");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");
const { Atomics, Object, Promise, process } = globalThis;

// Slots of the memory that both threads share.
const RUNNING = 0; // the running cell's serial number, negated while it is being unwound; or 0
const NEVER = 1; // stays 0

const PATIENCE_MS = 100;
const UNWIND_MS = 50;

// The global function that the inspector calls before it unwinds.
const PREPARE = "__caissonPrepareToUnwind";

/**
 * Forgets which callbacks are in progress, as Node does after an uncaught exception. It aborts if one of
 * them, such as a timer's, is left without returning. There is no public way to do this.
 */
function prepareToUnwind() {
  const { noDeprecation } = process;
  process.noDeprecation = true;
  /** @type {any} */ (process).binding("async_wrap").clearAsyncIdStack();
  process.noDeprecation = noDeprecation;
}

/** The main thread's half. */
class Interrupts {
  #shared = new Int32Array(new SharedArrayBuffer(8));
  #serial = 0;
  #onInterrupt = () => {};

  constructor() {
    Object.defineProperty(globalThis, PREPARE, { value: prepareToUnwind });
    const watcher = new Worker(__filename, { workerData: this.#shared, env: {} });
    /** Resolves once SIGINT no longer kills the process. */
    this.ready = new Promise((resolve) => watcher.once("message", resolve));
    watcher.on("message", (serial) => {
      if (serial !== 0 && serial === Atomics.load(this.#shared, RUNNING)) this.#onInterrupt();
    });
  }

  /** @param {() => void} onInterrupt called at least once if SIGINT arrives before end() */
  begin(onInterrupt) {
    this.#onInterrupt = onInterrupt;
    Atomics.store(this.#shared, RUNNING, ++this.#serial);
  }

  /** Returns false if the caller may be unwound at any moment. onInterrupt is then called again later. */
  end() {
    if (Atomics.compareExchange(this.#shared, RUNNING, this.#serial, 0) !== this.#serial) return false;
    Atomics.notify(this.#shared, RUNNING);
    return true;
  }
}

/**
 * Returns once the running cell has ended.
 * @param {Int32Array} shared
 */
function interrupt(shared) {
  const serial = Math.abs(Atomics.load(shared, RUNNING));
  while (serial !== 0) {
    Atomics.compareExchange(shared, RUNNING, -serial, serial);
    parentPort?.postMessage(serial);
    Atomics.wait(shared, RUNNING, serial, PATIENCE_MS);
    if (Atomics.compareExchange(shared, RUNNING, serial, -serial) !== serial) return;
    const session = new inspector.Session();
    session.connectToMainThread();
    try {
      session.post("Runtime.evaluate", { expression: `${PREPARE}()` });
      session.post("Runtime.terminateExecution");
      Atomics.wait(shared, NEVER, 0, UNWIND_MS);
    } finally {
      session.disconnect();
    }
  }
}

/**
 * Runs `body` until SIGINT cuts it short.
 * @param {() => void} body
 */
function untilSigint(body) {
  Object.assign(globalThis, { body });
  try {
    vm.runInThisContext("body()", { breakOnSigint: true });
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ERR_SCRIPT_EXECUTION_INTERRUPTED") throw error;
  }
}

/** @param {Int32Array} shared */
function watch(shared) {
  const sleep = () => {
    parentPort?.postMessage(0);
    Atomics.wait(shared, NEVER, 0);
  };
  // Outside untilSigint, SIGINT kills the process. The outer call covers the gaps between the inner ones.
  for (;;) {
    untilSigint(() => {
      for (;;) {
        untilSigint(sleep);
        interrupt(shared);
      }
    });
  }
}

if (!isMainThread) watch(workerData);

module.exports = { Interrupts };
