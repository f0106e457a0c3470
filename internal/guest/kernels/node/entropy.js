// Makes node:crypto differ between clones of a snapshot.
//
// Node has no call that reseeds OpenSSL. But the state of OpenSSL's generators after a draw depends on its
// length, so draws of random lengths put fresh entropy into them.
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");
const process = require("node:process");
const { Uint8Array } = globalThis;
const { generateKeyPairSync, randomBytes, randomFillSync, randomInt, randomUUID } = crypto;

const BLOCK = 16;
// How many values Node draws ahead.
const CACHED_UUIDS = 128;
const CACHED_INTEGERS = 1024;

/** @param {NodeJS.ArrayBufferView} into */
function fromSystem(into) {
  const fd = fs.openSync("/dev/urandom", "r");
  fs.readSync(fd, into);
  fs.closeSync(fd);
}

function stir() {
  const choices = new Uint8Array(32 + 16);
  fromSystem(choices);
  for (const byte of choices.subarray(0, 32)) randomBytes(BLOCK * (byte + 1));
  // Keys come from a generator of their own. These two kinds differ in length.
  for (const byte of choices.subarray(32)) {
    for (let bit = 0; bit < 8; bit++) {
      if ((byte >> bit) & 1) generateKeyPairSync("x448");
      else generateKeyPairSync("x25519");
    }
  }
  for (let i = 0; i < CACHED_UUIDS; i++) randomUUID();
  for (let i = 0; i < CACHED_INTEGERS; i++) randomInt(2);
}

/** With a callback these would use a pool thread's generator, which stir() cannot reach. */
function install() {
  /** @param {Function} draw */
  const onThisThread =
    (draw) =>
    (/** @type {any[]} */ ...args) => {
      if (typeof args.at(-1) !== "function") return draw(...args);
      const callback = args.pop();
      process.nextTick(callback, null, draw(...args));
    };
  const globals = /** @type {any} */ (crypto);
  globals.randomBytes = onThisThread(randomBytes);
  globals.randomFill = onThisThread(randomFillSync);
}

module.exports = { fromSystem, install, stir };
