// Gives cells require() and import, resolved from the working directory and then from global modules.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const process = require("node:process");
const { pathToFileURL } = require("node:url");
const { Error, Map, Object } = globalThis;

/** The global function that import() in a cell is rewritten to. */
const IMPORT = "__caissonImport";

const TOOLS = process.env.CAISSON_KERNEL_MODULES || "/usr/local/lib/caisson/node_modules";

/** @type {Map<string, any>} */
const tools = new Map();

/**
 * Loads one of the kernel's own dependencies.
 * @param {"acorn" | "acorn-walk" | "sucrase"} name
 */
function tool(name) {
  if (!tools.has(name)) tools.set(name, require(path.resolve(TOOLS, name)));
  return tools.get(name);
}

/** Returns the made-up files that specifiers are resolved against, in order. */
function referrers() {
  const { HOME, NODE_PATH = "", NPM_CONFIG_PREFIX, npm_config_prefix } = process.env;
  // The templates point `npm install -g` at ~/.local.
  const local = HOME && path.join(HOME, ".local");
  const prefixes = [NPM_CONFIG_PREFIX, npm_config_prefix, local, "/usr/local", `${process.execPath}/../..`];
  const folders = [
    process.cwd(),
    ...NODE_PATH.split(":").flatMap((folder) => (folder ? [path.dirname(folder)] : [])),
    ...prefixes.flatMap((prefix) => (prefix ? [path.join(prefix, "lib")] : [])),
  ];
  return folders.map((folder) => path.resolve(folder, "[cell]"));
}

/**
 * Returns the referrer from which `specifier` can be found.
 *
 * Node remembers that a package.json was missing, so asking it about a package too early would keep
 * that package from loading after a later cell has installed it.
 * @param {string} specifier
 */
function referrerFor(specifier) {
  const candidates = referrers();
  const name = /^(@[^/]+\/[^/]+|[^./#][^/:]*)(\/|$)/.exec(specifier)?.[1];
  if (name === undefined || Module.isBuiltin(specifier)) return candidates[0];
  for (const referrer of candidates) {
    for (const folder of Module.createRequire(referrer).resolve.paths(specifier) ?? []) {
      if (["", ".js"].some((suffix) => fs.existsSync(path.join(folder, name + suffix)))) return referrer;
    }
  }
  throw Object.assign(new Error(`Cannot find module '${specifier}'`), { code: "MODULE_NOT_FOUND" });
}

/**
 * @param {string} specifier
 * @param {object} [options]
 * @returns {Promise<unknown>}
 */
async function load(specifier, options) {
  const name = `${specifier}`;
  const referrer = referrerFor(name);
  // import() resolves against the module that it is written in, and vm's way to choose one is experimental.
  const importer = /** @type {any} */ (new Module(referrer));
  importer._compile("module.exports = (name, options) => import(name, options)", referrer);
  try {
    return await importer.exports(name, options);
  } catch (error) {
    const { code } = Object(error);
    if (code !== "ERR_MODULE_NOT_FOUND" && code !== "ERR_UNSUPPORTED_DIR_IMPORT") throw error;
    // require() also tries file extensions, index files and the distribution's folders.
    let file;
    try {
      file = Module.createRequire(referrer).resolve(name);
    } catch {
      throw error;
    }
    return importer.exports(pathToFileURL(file).href, options);
  }
}

function install() {
  /** @param {string} specifier */
  const from = (specifier) => Module.createRequire(referrerFor(specifier));
  const cellRequire = Object.assign((/** @type {string} */ specifier) => from(specifier)(specifier), {
    /** @type {(specifier: string, options?: {paths?: string[]}) => string} */
    resolve: (specifier, options) => (options ? require : from(specifier)).resolve(specifier, options),
    cache: require.cache,
    // A cell is the program, so that `require.main === module` holds.
    main: { exports: {} },
  });
  const { main } = cellRequire;
  Object.assign(globalThis, { require: cellRequire, module: main, exports: main.exports });
  Object.defineProperty(globalThis, "__dirname", { get: () => process.cwd(), configurable: true });
  Object.defineProperty(globalThis, IMPORT, { value: load });
}

module.exports = { IMPORT, install, load, tool };
