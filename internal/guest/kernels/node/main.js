// The JavaScript and TypeScript kernel: reads requests from the guest agent and runs cells.
"use strict";

const net = require("node:net");
// Cells share the global object with the kernel, and may redeclare any name on it.
const process = require("node:process");
const { JSON, Object, queueMicrotask } = globalThis;

const { Interrupts } = require("./interrupts.js");

// Its thread starts while the rest loads.
const interrupts = new Interrupts();

const activity = require("./activity.js");
const { Cell } = require("./cell.js");
const entropy = require("./entropy.js");
const events = require("./events.js");
const modules = require("./modules.js");
const output = require("./output.js");
const random = require("./random.js");

/** @typedef {Record<string, string | undefined>} Variables */

const typescript = process.argv[2] === "typescript";
const agent = new net.Socket({ fd: 3 });
/** @type {string[]} */
const requests = [];
let busy = false;
let count = 0;

/**
 * @param {string} kind
 * @param {string} body JSON text
 */
function send(kind, body = "{}") {
  agent.write(`${kind} ${body}\n`);
}

/**
 * Sets environment variables, removing those that are undefined, and returns their earlier values.
 * @param {Variables} values
 */
function setVariables(values) {
  /** @type {Variables} */
  const earlier = {};
  for (const [name, value] of Object.entries(values)) {
    earlier[name] = process.env[name];
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  return earlier;
}

/**
 * @param {string} code
 * @param {Variables} env
 */
function execute(code, env) {
  const cell = new Cell(code, ++count, typescript);
  const earlier = setVariables(env);
  // A callback and not a promise: unwinding a busy cell throws away every pending microtask.
  const finish = (/** @type {string | undefined} */ event) => {
    if (cell.stopped || !interrupts.end()) return;
    cell.stopped = true;
    setVariables(earlier);
    done(event);
  };
  interrupts.begin(() => finish(events.interrupted()));
  send("started", `{"execution_count":${count}}`);
  // This keeps the socket's own code off the stack that an interrupt unwinds.
  queueMicrotask(() => {
    // Inspecting a value can run the user's code, so it too happens before interrupts end.
    cell.run().then(
      (value) => cell.stopped || finish(events.result(value)),
      (error) => cell.stopped || finish(events.error(error)),
    );
  });
}

function warm() {
  const finish = () => done();
  new Cell("[await 1]", 0, typescript).run().then(events.result).then(finish, finish);
}

/** @param {string} [event] a whole line to send first */
function done(event = "") {
  agent.write(`${event}done {}\n`);
  busy = false;
  handleRequests();
}

function handleRequests() {
  while (!busy && requests.length > 0) {
    const line = requests.shift() ?? "";
    const kind = line.slice(0, line.indexOf(" "));
    const body = JSON.parse(line.slice(kind.length));
    busy = kind === "execute" || kind === "warm";
    if (kind === "execute") execute(body.code ?? "", body.env ?? {});
    if (kind === "warm") warm();
    if (kind === "setup") {
      setVariables(body.env ?? {});
      random.reseed();
      entropy.stir();
    }
    if (kind === "activity") send("activity", JSON.stringify({ busy: activity.describe() }));
  }
}

function serve() {
  let unread = "";
  agent.setEncoding("utf8");
  agent.on("data", (chunk) => {
    const lines = chunk.toString().split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop() ?? "";
    requests.push(...lines);
    handleRequests();
  });
  agent.on("close", () => process.exit(0));
  agent.on("error", () => process.exit(1));
  activity.watch();
  send("ready");
}

/** @param {unknown} error */
function reportUncaught(error) {
  output.write(2, `Uncaught ${events.describe(error).traceback}\n`);
}

output.makeSynchronous();
random.install();
entropy.install();
modules.install();
interrupts.ready.then(() => {
  process.on("uncaughtException", reportUncaught);
  process.on("unhandledRejection", reportUncaught);
  serve();
});
