// A guest's text, shown so that nothing in it hides or passes for something else.

import { h } from "./view.js";

const UNSEEN = /((?:(?![\n\t ])[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;
// As in Python, a byte that is not UTF-8 is carried as a lone surrogate.
const RAW_BYTE = 0xdc00;
const STRICT = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** @param {string} character */
function escape(character) {
  const code = character.codePointAt(0) ?? 0;
  if (character === "\r") return "\\r";
  return code < 0x80 || code >> 8 === RAW_BYTE >> 8 ? `\\x${(code & 0xff).toString(16).padStart(2, "0")}` : `\\u{${code.toString(16)}}`;
}

/**
 * Spells out the characters that cannot be seen, or that reorder others.
 * @param {string} text
 * @param {number} most how many runs of them are also marked, since a guest could fill the page with elements
 * @returns {Child[]}
 */
export function exact(text, most = 50) {
  const parts = text.split(UNSEEN).map((part, i) => (i % 2 ? Array.from(part, escape).join("") : part));
  return [parts.slice(0, 2 * most).map((part, i) => (i % 2 ? h("span.escape", {}, part) : part)), parts.slice(2 * most).join("")];
}

const WELL_FORMED = /^(?:[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{2})/;

/** Is exact for bytes, of which none is lost. @param {Uint8Array} bytes */
export function exactBytes(bytes) {
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const size = bytes[at] < 0x80 ? 1 : (WELL_FORMED.exec(String.fromCharCode(...bytes.subarray(at, at + 4)))?.[0].length ?? 0);
    text += size > 1 ? STRICT.decode(bytes.subarray(at, at + size)) : String.fromCharCode(bytes[at] + (size ? 0 : RAW_BYTE));
    at += size || 1;
  }
  return exact(text, Infinity);
}

/** Is exact for a program's output, without its colours and with only the last state of a progress bar. @param {string} text */
export function printed(text) {
  const lines = text.replace(/\x1b\[[0-9;?]{0,64}[A-Za-z]/g, "").replace(/\n$/, "").split("\n");
  return exact(lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n"));
}

const MOST_COLOURED = 4000;
const KEYWORDS = "and as async await break case class const continue def do done elif else except export fi finally for from function if import in is lambda let new not or raise return then throw try while with yield True False None true false null";
const TOKEN = new RegExp(
  String.raw`(?<comment>(?<!\S)#.*)|(?<string>"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|\b(?<number>\d[\d._]*)|\b(?<keyword>${KEYWORDS.replaceAll(" ", "|")})\b`,
  "g",
);

/** Is exact with rough colours, the same for every language. @param {string} code */
export function coloured(code) {
  /** @type {Child[]} */
  const parts = [];
  let end = 0;
  for (const match of code.slice(0, MOST_COLOURED).matchAll(TOKEN)) {
    const kind = Object.entries(match.groups ?? {}).find(([, text]) => text)?.[0];
    parts.push(exact(code.slice(end, match.index)), h("span", { class: kind }, exact(match[0])));
    end = match.index + match[0].length;
  }
  return [parts, exact(code.slice(end))];
}
