// Runs `FILE ARG...` or `-e CODE ARG...` as node would, after stripping TypeScript's types.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const process = require("node:process");
const { tool } = require("./modules.js");

/**
 * @param {string} source
 * @param {string} filePath
 * @returns {string} CommonJS, with every line where it was.
 */
function compile(source, filePath) {
  const options = { transforms: ["typescript", "imports"], preserveDynamicImport: true, filePath };
  return tool("sucrase").transform(source.replace(/^#!.*/, ""), options).code;
}

for (const extension of [".ts", ".mts", ".cts"]) {
  require.extensions[extension] = (/** @type {any} */ loading, file) =>
    loading._compile(compile(fs.readFileSync(file, "utf8"), file), file);
}

const inline = process.argv[2] === "-e";
const file = path.resolve(inline ? "[eval].ts" : process.argv[2]);
const source = inline ? process.argv[3] : fs.readFileSync(file, "utf8");
process.argv.splice(1, inline ? 3 : 2, file);

/** @type {any} */
const main = new Module(".");
main.filename = file;
main.paths = /** @type {any} */ (Module)._nodeModulePaths(path.dirname(file));
/** @type {any} */ (process).mainModule = main;
// The function allows top-level await. A rejection ends the process as a throw would.
main._compile(`(async () => {${compile(source, file)}\n})()`, file);
