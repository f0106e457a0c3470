// Builds the result and error lines of the protocol.
"use strict";

const { Buffer } = require("node:buffer");
const util = require("node:util");
const { Array, JSON, Object, String } = globalThis;

const output = require("./output.js");

// The line limit, less room for the kind and the field names.
const MAX_FORMATS = (16 << 20) - 256;
// Three strings of this length fit in a line, even at six bytes a character.
const MAX_ERROR_TEXT = 400_000;

/**
 * Returns the line for the value of a cell, or nothing if it has none.
 * @param {unknown} value
 */
function result(value) {
  if (value === undefined) return undefined;
  /** @type {[string, string][]} */
  const formats = [];
  try {
    formats.push(["text", encode(typeof value === "string" ? value : util.inspect(value, { depth: 4 }))]);
  } catch (failure) {
    return error(failure);
  }
  try {
    if (isData(value)) formats.push(["json", encode(value)]);
  } catch {
    // Cycles and BigInts have no JSON form.
  }
  formats.sort((a, b) => a[1].length - b[1].length);
  let [room, members] = [MAX_FORMATS, ""];
  for (const [name, text] of formats) {
    room -= Buffer.byteLength(text);
    if (room >= 0) members += `"${name}":${text},`;
    else output.write(2, `The ${name} format was left out of a result: a whole result may take 16 MiB.\n`);
  }
  return `result {${members}"extra":{},"is_main_result":true}\n`;
}

/** @param {unknown} thrown */
function error(thrown) {
  return `error ${encode(describe(thrown))}\n`;
}

function interrupted() {
  const [name, value] = ["Interrupted", "The cell was interrupted"];
  return `error ${encode({ name, value, traceback: `${name}: ${value}` })}\n`;
}

/**
 * @param {any} thrown anything: JavaScript can throw more than errors
 * @returns {{name: string, value: string, traceback: string}}
 */
function describe(thrown) {
  try {
    const isError = typeof thrown?.stack === "string";
    const text = typeof thrown === "string" ? thrown : util.inspect(thrown);
    return {
      name: tidy(isError ? String(thrown.name) : "Error"),
      value: tidy(isError ? String(thrown.message) : text),
      traceback: tidy(withoutKernelFrames(text)),
    };
  } catch {
    return { name: "Error", value: "The thrown value could not be described", traceback: "" };
  }
}

/** @param {string} stack */
function withoutKernelFrames(stack) {
  /** @param {string} line */
  const hidden = (line) =>
    /^\s+at /.test(line) && (line.includes(__dirname) || /node:(internal|vm|async_hooks)/.test(line));
  // The brace that opens an error's properties shares a line with its last frame.
  return stack.replace(/\n[^\n]*?(?=( \{)?(\n|$))/g, (line) => (hidden(line) ? "" : line));
}

/** @param {string} text */
function tidy(text) {
  const half = MAX_ERROR_TEXT / 2;
  const short = text.length > MAX_ERROR_TEXT ? `${text.slice(0, half)}\n[...]\n${text.slice(-half)}` : text;
  return util.stripVTControlCharacters(short);
}

/** @param {unknown} value */
function isData(value) {
  if (typeof value !== "object" || value === null) return false;
  return Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value));
}

/** @param {unknown} value */
function encode(value) {
  // Some clients split their input at these characters too.
  const escape = (/** @type {string} */ char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value).replace(/[\u0085\u2028\u2029]/g, escape);
}

module.exports = { describe, error, interrupted, result };
