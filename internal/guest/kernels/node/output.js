// Makes standard output and error synchronous, so that they are complete before `done` is sent.
"use strict";

const { Buffer } = require("node:buffer");
const fs = require("node:fs");
const process = require("node:process");

/**
 * @param {number} fd
 * @param {string | Uint8Array} chunk
 * @param {BufferEncoding} [encoding]
 */
function write(fd, chunk, encoding) {
  const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : chunk;
  let written = 0;
  while (written < bytes.length) {
    try {
      written += fs.writeSync(fd, bytes, written);
    } catch (error) {
      const { code } = /** @type {NodeJS.ErrnoException} */ (error);
      // A child that shares the pipe can switch it to non-blocking.
      if (code === "EAGAIN") block(fd);
      else if (code !== "EINTR") throw error;
    }
  }
}

/** @param {number} fd */
function block(fd) {
  /** @type {any} */ (fd === 1 ? process.stdout : process.stderr)._handle?.setBlocking(true);
}

function makeSynchronous() {
  for (const stream of [process.stdout, process.stderr]) {
    block(stream.fd);
    // A stream that is interrupted in the middle of its own write() never writes again. This has no state.
    stream.write = (/** @type {string | Uint8Array} */ chunk, /** @type {any[]} */ ...rest) => {
      write(
        stream.fd,
        chunk,
        typeof rest[0] === "string" ? /** @type {BufferEncoding} */ (rest[0]) : undefined,
      );
      const callback = rest.at(-1);
      if (typeof callback === "function") process.nextTick(callback, null);
      return true;
    };
  }
  // Otherwise the console passes a callback with each line, and a printing loop queues millions of them.
  Object.assign(console, { _ignoreErrors: false });
}

module.exports = { makeSynchronous, write };
