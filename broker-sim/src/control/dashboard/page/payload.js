// A record's bytes as JSON, text or hexadecimal.

import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @typedef {string | {base64: string}} Data As the endpoint sends bytes. */
/** @typedef {"JSON" | "Text" | "Hex"} Form */
/** @typedef {{bytes: Uint8Array<ArrayBuffer>, text: string, forms: Form[]}} Payload The best form comes first. */
/** @typedef {{content: Content, isWhole: boolean}} Printed */

const SHOWN_CHARACTERS = 32_768;
const SHOWN_BYTES = 4096;
const DEEPEST_INDENT = 20;
/** A big-endian number is often valid UTF-8, and these control characters show that it is not text. */
const NOT_IN_TEXT = /(?![\t\n\r])\p{Cc}/u;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @type {(data: Data) => Uint8Array<ArrayBuffer>} */
const bytesOf = (data) =>
  typeof data === "string"
    ? new TextEncoder().encode(data)
    : Uint8Array.from(atob(data.base64), (byte) => byte.charCodeAt(0));

/** @type {(data: Data) => data is string} */
const isText = (data) => typeof data === "string" && !NOT_IN_TEXT.test(data);

/** @type {(text: string) => boolean} */
function isJsonDocument(text) {
  try {
    return JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}

/** @type {(data: Data) => Payload} */
export function payloadOf(data) {
  const bytes = bytesOf(data);
  if (!isText(data)) return { bytes, text: new TextDecoder().decode(bytes), forms: ["Hex", "Text"] };
  return { bytes, text: data, forms: isJsonDocument(data) ? ["JSON", "Text", "Hex"] : ["Text", "Hex"] };
}

/** @type {(bytes: Uint8Array) => string} */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/**
 * A preview for a table cell. `data` may be only the start of a key or value of `wholeBytes` bytes.
 * @type {(data: Data, wholeBytes?: number) => Element}
 */
export function inline(data, wholeBytes = 0) {
  const bytes = bytesOf(data);
  if (bytes.length === 0) return h("span", { class: "muted" }, "empty");
  const { content, isWhole } = isText(data)
    ? startOf(data)
    : { content: hex(bytes.subarray(0, SHOWN_BYTES)), isWhole: bytes.length <= SHOWN_BYTES };
  return h("code", { class: !isText(data) && "binary" }, content, (!isWhole || bytes.length < wholeBytes) && "…");
}

/** @type {(payload: Payload, form: Form) => Printed} */
export const printed = ({ bytes, text }, form) =>
  form === "JSON" ? indented(text) : form === "Text" ? startOf(text) : dump(bytes);

/** @type {(text: string) => Printed} */
const startOf = (text) => ({ content: text.slice(0, SHOWN_CHARACTERS), isWhole: text.length <= SHOWN_CHARACTERS });

/**
 * Lays out the tokens as they were written. Parsing would round a 64-bit id, and drop a repeated name.
 * @type {(json: string) => Printed}
 */
function indented(json) {
  /** @type {Content[]} */
  const content = [];
  let [depth, room] = [0, SHOWN_CHARACTERS];
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  for (const { 0: token, index } of json.matchAll(JSON_TOKEN)) {
    let [text, style] = [token, ""];
    if (token === "{" || token === "[") {
      depth += 1;
      text = token + newLine();
    } else if (token === "}" || token === "]") {
      depth -= 1;
      text = newLine() + token;
    } else if (token === ",") text = token + newLine();
    else if (token === ":") text = ": ";
    else if (token.startsWith('"')) style = json[index + token.length] === ":" ? "field" : "string";
    else style = "literal";
    content.push(style ? h("span", { class: style }, text.slice(0, room)) : text.slice(0, room));
    room -= text.length;
    if (room < 0) break;
  }
  return { content, isWhole: room >= 0 };
}

/** @type {(bytes: Uint8Array) => Printed} */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, SHOWN_BYTES); at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, ".");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return { content: h("span", { class: "dump" }, lines.join("\n")), isWhole: bytes.length <= SHOWN_BYTES };
}

/** @type {(payload: Payload, fileName: string) => void} */
export function save({ bytes }, fileName) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}
