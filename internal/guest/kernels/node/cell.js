// Runs one cell in the global scope.
"use strict";

const vm = require("node:vm");
const { Object, Promise, SyntaxError } = globalThis;
const globals = globalThis;

const modules = require("./modules.js");
const { rewrite } = require("./rewrite.js");

class Cell {
  /** Set once the cell has ended. An interrupted cell then never gets past its next await. */
  stopped = false;

  #code;
  #filename;
  #typescript;

  /**
   * @param {string} code
   * @param {number} number
   * @param {boolean} typescript
   */
  constructor(code, number, typescript) {
    this.#code = code;
    this.#filename = `<cell-${number}>`;
    this.#typescript = typescript;
  }

  /** @returns {Promise<unknown>} the value of the last expression */
  async run() {
    const { names, functions, body } = this.#parse();
    const filename = this.#filename;
    // The wrapper around the body takes a line of its own.
    const start = vm.runInThisContext(body, { filename, lineOffset: -1, displayErrors: false });
    for (const name of names) declare(name);
    if (functions !== undefined) vm.runInThisContext(functions, { filename, displayErrors: false });
    return start(this);
  }

  /**
   * Wraps the operand of every top-level await.
   * @param {unknown} operand
   */
  async guard(operand) {
    try {
      return await operand;
    } finally {
      if (this.stopped) await new Promise(() => {});
    }
  }

  /**
   * Carries out an import statement.
   * @param {string} specifier
   * @param {string[]} names the exports to return, with "*" for the whole module
   * @param {Record<string, string>} attributes
   */
  async bind(specifier, names, attributes) {
    const module = await this.guard(modules.load(specifier, { with: attributes }));
    const exports = /** @type {Record<string, any>} */ (module);
    return names.map((name) => {
      if (name === "*") return exports;
      if (name in exports) return exports[name];
      // Node cannot see every export of a CommonJS module.
      if (name in Object(exports.default)) return exports.default[name];
      // In TypeScript the name may be that of a type.
      if (this.#typescript) return undefined;
      throw new SyntaxError(`The module '${specifier}' has no export named '${name}'`);
    });
  }

  #parse() {
    try {
      return rewrite(this.#typescript ? stripTypes(this.#code) : this.#code);
    } catch (error) {
      const { loc } = /** @type {{loc?: {line: number}}} */ (error);
      if (!(error instanceof SyntaxError) || loc === undefined) throw error;
      // The parser's stack and properties say nothing about the cell.
      const line = this.#code.split("\n")[loc.line - 1] ?? "";
      const stack = `SyntaxError: ${error.message}\n    at ${this.#filename}:${loc.line}\n${line}`;
      throw Object.assign(new SyntaxError(error.message), { stack });
    }
  }
}

/** @param {string} code */
function stripTypes(code) {
  // An import that this cell does not use may be meant for a later one.
  const options = { transforms: ["typescript"], disableESTransforms: true, keepUnusedImports: true };
  return /** @type {string} */ (modules.tool("sucrase").transform(code, options).code);
}

/**
 * Makes `name` an ordinary global variable. Some built-in ones, such as crypto, ignore assignment.
 * @param {string} name
 */
function declare(name) {
  const existing = Object.getOwnPropertyDescriptor(globals, name);
  if (existing?.writable || existing?.configurable === false) return;
  const value = existing?.get?.call(globals);
  Object.defineProperty(globals, name, { value, writable: true, enumerable: true, configurable: true });
}

module.exports = { Cell };
