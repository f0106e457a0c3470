// Rewrites a cell so that it can await, while its declarations outlive it and can be repeated.
//
// Declarations become assignments to globals, inside an async function. Function declarations move to
// a script of their own, which hoists them and makes them global. Every line keeps its number.
"use strict";

const { JSON, Object, Set } = globalThis;

const { IMPORT, tool } = require("./modules.js");

/** @typedef {{type: string, start: number, end: number, [field: string]: any}} Node */
/** @typedef {{start: number, end: number, text: string, opens: boolean}} Edit */

const CELL = "__caissonCell";

/**
 * @param {string} code
 * @returns {{names: Set<string>, functions: string | undefined, body: string}} the globals to declare,
 *   the script of functions, and the source of an async function that takes the Cell
 */
function rewrite(code) {
  const [source, program] = parse(code);
  const rewriter = new Rewriter(source);
  rewriter.visit(program);
  return rewriter.finish(program);
}

/**
 * @param {string} code
 * @returns {[string, Node]}
 */
function parse(code) {
  const options = {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
  };
  const acorn = tool("acorn");
  const source = code.replace(/^#!/, "//");
  if (source.trimStart().startsWith("{") && source.trimEnd().endsWith("}")) {
    try {
      return [`(${source})`, acorn.parse(`(${source})`, options)];
    } catch {
      // It is a block, and not an object.
    }
  }
  return [source, acorn.parse(source, options)];
}

/** @param {string} text */
function blank(text) {
  return text.replace(/[^\n]/g, " ");
}

class Rewriter {
  /** @type {Set<string>} */ #names = new Set();
  /** @type {Edit[]} */ #edits = [];
  /** @type {Node[]} */ #functions = [];
  /** @type {string[]} */ #imports = [];
  #source;

  /** @param {string} source */
  constructor(source) {
    this.#source = source;
  }

  /** @param {Node} program */
  visit(program) {
    /** @type {Node[]} */
    const statements = program.body.filter((/** @type {Node} */ node) => node.type !== "EmptyStatement");
    const last = statements.at(-1);
    const returns = last?.type === "ExpressionStatement";
    if (returns) this.#open(last.start, ";return (");
    this.#visitNested(program);
    for (const statement of statements) this.#visitTopLevel(statement);
    if (returns) this.#insert(this.#endOf(last), ")");
  }

  /** @param {Node} program */
  finish(program) {
    // Sorting is stable, and the walk visits inner nodes first, so closing brackets nest properly.
    this.#edits.sort((a, b) => a.start - b.start || a.end - b.end || +a.opens - +b.opens);
    const strict = program.body[0]?.directive === "use strict" ? '"use strict";' : "";
    let [body, functions, position] = ["", strict, 0];
    for (const node of this.#functions) {
      const before = this.#edited(position, node.start, true);
      const declaration = this.#edited(node.start, node.end, false);
      body += `${before};${blank(declaration).slice(1)}`;
      functions += blank(before) + declaration;
      position = node.end;
    }
    body += this.#edited(position, this.#source.length, true);
    return {
      names: this.#names,
      functions: this.#functions.length > 0 ? functions : undefined,
      body: `(async (${CELL}) => {${strict}${this.#imports.join("")}\n${body}\n})`,
    };
  }

  /** @param {Node} program */
  #visitNested(program) {
    /** @param {Node[]} path */
    const inCellScope = (path) => !path.some((node) => /Function|StaticBlock/.test(node.type));
    /** @type {Record<string, (node: Node, state: unknown, path: Node[]) => void>} */
    const visitors = {
      ImportExpression: (node) => this.#replace(node.start, node.start + "import".length, IMPORT),
      AwaitExpression: (node, _, path) => {
        if (!inCellScope(path)) return;
        this.#replace(node.start, node.start + "await".length, `await ${CELL}.guard(`);
        this.#insert(node.end, ")");
      },
      ForOfStatement: (node, _, path) => {
        if (!node.await || !inCellScope(path)) return;
        this.#open(node.body.start, `{if (${CELL}.stopped) return;`);
        this.#insert(node.body.end, "}");
      },
      VariableDeclaration: (node, _, path) => {
        const parent = path[path.length - 2];
        const topLevel = parent.type === "Program" || parent.type === "ExportNamedDeclaration";
        if (node.kind === "var" ? inCellScope(path) : topLevel && !node.kind.includes("using")) {
          this.#assignInstead(node, parent.init === node || parent.left === node);
        }
      },
    };
    tool("acorn-walk").ancestor(program, visitors);
  }

  /** @param {Node} node */
  #visitTopLevel(node) {
    switch (node.type) {
      case "FunctionDeclaration":
        this.#names.add(node.id.name);
        this.#functions.push(node);
        break;
      case "ClassDeclaration":
        this.#names.add(node.id.name);
        this.#replace(node.start, node.start + "class".length, `;${node.id.name} = class`);
        this.#insert(node.end, ";");
        break;
      case "ImportDeclaration":
        this.#hoistImport(node);
        break;
      case "ExportAllDeclaration":
      case "ExportNamedDeclaration":
      case "ExportDefaultDeclaration":
        this.#dropExport(node);
    }
  }

  /**
   * @param {Node} node a variable declaration
   * @param {boolean} inLoopHead
   */
  #assignInstead(node, inLoopHead) {
    this.#replace(node.start, node.start + node.kind.length, inLoopHead ? "   " : "void(");
    for (const { id, init } of node.declarations) {
      this.#declare(id);
      if (init === null && node.kind !== "var") this.#insert(id.end, " = void 0");
    }
    if (inLoopHead) return;
    const end = this.#endOf(node);
    this.#insert(end, end === node.end ? ");" : ")");
  }

  /** @param {Node | null} pattern */
  #declare(pattern) {
    if (pattern === null) return;
    if (pattern.type === "Identifier") this.#names.add(pattern.name);
    const parts = pattern.properties ??
      pattern.elements ?? [pattern.left ?? pattern.argument ?? pattern.value];
    for (const part of parts) this.#declare(part ?? null);
  }

  /** @param {Node} node */
  #hoistImport(node) {
    /** @param {Node} key */
    const text = (key) => key.name ?? key.value;
    /** @type {Node[]} */ const specifiers = node.specifiers;
    /** @type {Node[]} */ const attributes = node.attributes ?? [];
    const locals = specifiers.map(({ local }) => local.name);
    const exports = specifiers.map(({ type, imported }) => {
      if (type === "ImportSpecifier") return text(imported);
      return type === "ImportDefaultSpecifier" ? "default" : "*";
    });
    const options = Object.fromEntries(attributes.map(({ key, value }) => [text(key), value.value]));
    for (const name of locals) this.#names.add(name);
    const request = JSON.stringify([node.source.value, exports, options]);
    this.#imports.push(`[${locals}] = await ${CELL}.bind(...${request});`);
    this.#erase(node.start, node.end);
  }

  /**
   * Keeps what is declared. A cell has nobody to export it to.
   * @param {Node} node
   */
  #dropExport(node) {
    const { declaration } = node;
    if (!declaration) {
      this.#erase(node.start, node.end);
    } else if (declaration.declarations || (declaration.id && declaration.type.endsWith("Declaration"))) {
      this.#erase(node.start, declaration.start);
      this.#visitTopLevel(declaration);
    } else {
      const keywords = this.#source.indexOf("default", node.start) + "default".length;
      this.#replace(node.start, keywords, ";0,");
      this.#insert(node.end, ";");
    }
  }

  /**
   * Returns where a statement ends, before its semicolon.
   * @param {Node} node
   */
  #endOf(node) {
    return this.#source[node.end - 1] === ";" ? node.end - 1 : node.end;
  }

  /** @type {(start: number, end: number, text: string) => void} */
  #replace(start, end, text) {
    this.#edits.push({ start, end, text, opens: false });
  }

  /**
   * Inserts text that belongs to the node after `position`, where #insert's belongs to the one before.
   * @type {(position: number, text: string) => void}
   */
  #open(position, text) {
    this.#edits.push({ start: position, end: position, text, opens: true });
  }

  /** @type {(position: number, text: string) => void} */
  #insert(position, text) {
    this.#replace(position, position, text);
  }

  /** @type {(start: number, end: number) => void} */
  #erase(start, end) {
    this.#replace(start, end, `;${blank(this.#source.slice(start + 1, end))}`);
  }

  /**
   * Returns a part of the source with its edits made.
   * @param {number} start
   * @param {number} end
   * @param {boolean} ownsBorders whether insertions at its two ends belong to this part
   */
  #edited(start, end, ownsBorders) {
    let [text, position] = ["", start];
    for (const edit of this.#edits) {
      const inside = ownsBorders
        ? edit.start >= start && edit.end <= end
        : edit.start > start && edit.end < end;
      if (!inside) continue;
      text += this.#source.slice(position, edit.start) + edit.text;
      position = edit.end;
    }
    return text + this.#source.slice(position, end);
  }
}

module.exports = { rewrite };
