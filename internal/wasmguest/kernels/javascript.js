// Gives QuickJS a console, timers and files, and evaluates to what the worker calls:
// with a request for each cell, or once with nothing to run a script.
// host(operation, a, b) is hostCall in quickjs_host.go.
(host, inspect, encodedSettings) => {
  "use strict";
  const settings = JSON.parse(encodedSettings);
  const { stringify, parse } = JSON;

  function format(args) {
    const rest = [...args];
    const show = (value) => (typeof value === "string" ? value : inspect(value));
    const convert = { s: show, d: Number, i: parseInt, f: parseFloat, j: stringify, o: inspect, O: inspect };
    const fill = (match, letter) => (letter === "%" ? "%" : rest.length > 0 ? convert[letter](rest.shift()) : match);
    const first = rest.length > 1 && typeof rest[0] === "string" ? [rest.shift().replace(/%([sdifjoO%])/g, fill)] : [];
    return [...first, ...rest.map(show)].join(" ") + "\n";
  }
  const printer = (stream) => (...args) => void host(stream, format(args));

  const timers = new Map();
  let lastTimer = 0;
  function addTimer(callback, delay, args, repeats) {
    const wait = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31);
    timers.set(++lastTimer, { due: Date.now() + wait, wait, repeats, run: () => callback(...args) });
    return lastTimer;
  }

  const unhandled = new Map();
  host("onRejection", (promise, reason, handled) => (handled ? unhandled.delete(promise) : unhandled.set(promise, reason)));

  // Runs jobs and timers until finished() or nothing is left. It returns false if it was interrupted.
  function runUntil(finished) {
    while (host("jobs")) {
      let id, next;
      for (const [key, timer] of timers) if (!next || timer.due < next.due) [id, next] = [key, timer];
      if (finished() || !next) return true;
      if (!host("sleep", Math.ceil(Math.max(next.due - Date.now(), 0)))) break;
      if (next.repeats) next.due = Date.now() + next.wait;
      else timers.delete(id);
      next.run();
    }
    return false;
  }

  // What the worker takes for data: an ArrayBuffer or text.
  const dataOf = (value) =>
    ArrayBuffer.isView(value) ? value.buffer.slice(value.byteOffset, value.byteOffset + value.byteLength) : value;

  function onFile(operation, path, argument) {
    try {
      return host(operation, String(path), argument);
    } catch (failure) {
      if (typeof failure !== "string") throw failure;
      throw Object.assign(new Error(`${failure}, '${path}'`), { code: failure.split(":")[0], path });
    }
  }

  const fs = {
    readFileSync(path, options) {
      const data = onFile(path === 0 || path === "/dev/stdin" ? "stdin" : "read", path);
      if (typeof options === "string" || options?.encoding) return host("text", data);
      return Object.defineProperty(new Uint8Array(data), "toString", { value: () => host("text", data) });
    },
    writeFileSync: (path, data) => void onFile("write", path, dataOf(data)),
    appendFileSync: (path, data) => void onFile("append", path, dataOf(data)),
    readdirSync: (path) => parse(onFile("list", path)),
    mkdirSync: (path, options) => void onFile(options?.recursive ? "mkdirAll" : "mkdir", path),
    renameSync: (from, to) => void onFile("rename", from, String(to)),
    unlinkSync: (path) => void onFile("unlink", path),
    rmSync(path, options) {
      if (!options?.force || fs.existsSync(path)) onFile(options?.recursive ? "removeAll" : "unlink", path);
    },
    statSync(path) {
      const { size, dir, mtimeMs } = parse(onFile("stat", path));
      return { size, mtimeMs, isDirectory: () => dir, isFile: () => !dir };
    },
    existsSync(path) {
      try {
        return Boolean(fs.statSync(path));
      } catch {
        return false;
      }
    },
  };

  const process = {
    argv: ["js"],
    env: settings.env,
    platform: "wasi",
    exitCode: 0,
    cwd: () => settings.cwd,
    exit: (status) => host("exit", (status ?? process.exitCode) & 0xff),
    stdout: { write: (data) => host("stdout", dataOf(data)) },
    stderr: { write: (data) => host("stderr", dataOf(data)) },
  };

  const [log, warn] = [printer("stdout"), printer("stderr")];
  Object.assign(globalThis, {
    process,
    console: { log, info: log, debug: log, dir: log, table: log, warn, error: warn, trace: warn },
    setTimeout: (callback, delay, ...args) => addTimer(callback, delay, args, false),
    setInterval: (callback, delay, ...args) => addTimer(callback, delay, args, true),
    clearTimeout: (id) => void timers.delete(id),
    clearInterval: (id) => void timers.delete(id),
    TextEncoder: class TextEncoder {
      encode = (text = "") => new Uint8Array(host("bytes", String(text).toWellFormed()));
    },
    TextDecoder: class TextDecoder {
      decode = (data = "") => host("text", dataOf(data));
    },
    require(name) {
      if (name === "fs" || name === "node:fs") return fs;
      throw new Error(`Cannot find module '${name}': this is QuickJS on the tier wasm, which has only a part of fs`);
    },
  });

  function describe(thrown) {
    const isError = thrown instanceof Error;
    const name = isError ? String(thrown.name) : "Error";
    const value = isError ? String(thrown.message) : typeof thrown === "string" ? thrown : inspect(thrown);
    const frames = isError ? String(thrown.stack ?? "").split("\n") : [];
    const own = frames.filter((frame) => frame && !frame.includes("<caisson>") && !frame.includes("at host "));
    return { name, value, traceback: [`${name}: ${value}`, ...own].join("\n") };
  }

  // Returns {value}, or nothing after an interrupt. A promise at the end is awaited.
  function evaluate(code, name) {
    let outcome;
    host("eval", code, name)
      .then(({ value }) => value)
      .then(
        (value) => (outcome = { value }),
        (thrown) => (outcome = { thrown }),
      );
    if (!runUntil(() => outcome)) return undefined;
    if (!outcome) throw new Error("the code awaits a promise that nothing is left to settle");
    if ("thrown" in outcome) throw outcome.thrown;
    return outcome;
  }

  function reportUnhandled() {
    const reasons = [...unhandled.values()];
    unhandled.clear();
    for (const reason of reasons) host("stderr", `Unhandled rejection: ${describe(reason).traceback}\n`);
    return reasons.length;
  }

  function resultOf(value) {
    const result = { is_main_result: true, text: inspect(value) };
    const isPlain = Array.isArray(value) || (value !== null && Object.getPrototypeOf(value) === Object.prototype);
    try {
      return stringify(isPlain ? { ...result, json: value } : result);
    } catch {
      return stringify(result); // it has a cycle or a BigInt
    }
  }

  // An interrupt runs no finally, so each cell puts back what the last one's variables hid.
  let hidden = {};
  function setVariables(variables) {
    for (const [name, value] of Object.entries(hidden)) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    hidden = Object.fromEntries(Object.keys(variables).map((name) => [name, process.env[name]]));
    Object.assign(process.env, variables);
  }

  function runCell({ code, env, count }) {
    setVariables(env ?? {});
    try {
      const outcome = evaluate(code, `<cell-${count}>`);
      if (!outcome) timers.clear();
      else if (outcome.value !== undefined) host("result", resultOf(outcome.value));
    } catch (thrown) {
      host("error", stringify(describe(thrown)));
    }
    reportUnhandled();
  }

  function runScript([first, ...rest]) {
    if (first === undefined || (first === "-e" && rest.length === 0)) {
      host("stderr", "usage: js {FILE | -e CODE} [ARG...]\n");
      return 2;
    }
    try {
      const code = first === "-e" ? rest.shift() : fs.readFileSync(first, "utf8");
      process.argv.push(...(first === "-e" ? rest.slice(rest[0] === "--" ? 1 : 0) : [first, ...rest]));
      evaluate(code, first === "-e" ? "<eval>" : first);
      runUntil(() => unhandled.size > 0);
    } catch (thrown) {
      host("stderr", describe(thrown).traceback + "\n");
      return 1;
    }
    return reportUnhandled() > 0 ? 1 : process.exitCode & 0xff;
  }

  return (request) => (request === undefined ? runScript(settings.argv) : runCell(parse(request)));
};
