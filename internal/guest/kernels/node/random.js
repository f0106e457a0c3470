// A Math.random that can be reseeded, which V8's cannot: clones of a snapshot would share its numbers.
"use strict";

const process = require("node:process");
const { imul } = Math;

const entropy = require("./entropy.js");

const state = new Uint32Array(4);
let appliedSeed = "";

function reseed() {
  // A recording and its replays share a seed.
  const seed = process.env.CAISSON_SEED ?? "";
  if (seed && seed === appliedSeed) return;
  appliedSeed = seed;
  if (seed) {
    const digest = require("node:crypto").createHash("sha256").update(seed).digest();
    state.set([0, 4, 8, 12].map((offset) => digest.readUInt32LE(offset)));
    return;
  }
  // Not node:crypto, whose generator is cloned along with the rest of the process.
  entropy.fromSystem(state);
}

/** @type {(word: number, bits: number) => number} */
const rotate = (word, bits) => (word << bits) | (word >>> (32 - bits));

/** Returns 32 bits from Blackman and Vigna's xoshiro128**. */
function next() {
  const word = imul(rotate(imul(state[1], 5), 7), 9);
  const shifted = state[1] << 9;
  state[2] ^= state[0];
  state[3] ^= state[1];
  state[1] ^= state[2];
  state[0] ^= state[3];
  state[2] ^= shifted;
  state[3] = rotate(state[3], 11);
  return word;
}

/** A user who replaces Math.random with a seeded generator keeps it, since reseed() never touches it. */
function install() {
  reseed();
  Math.random = function random() {
    return ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  };
}

module.exports = { install, reseed };
