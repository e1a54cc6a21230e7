// Numbers, times and names as text.

const COUNT = new Intl.NumberFormat("en");
const HIDDEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029\u200b\ufeff]/gu;

/**
 * Escapes the characters that would be invisible, or that would reorder the text around them.
 * @type {(text: string) => string}
 */
export const visible = (text) =>
  text.replace(HIDDEN, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** @type {(number: number | null | undefined) => string} */
export const count = (number) => (typeof number === "number" ? COUNT.format(number) : "–");

/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {<T>(items: T[], number: (item: T) => number) => number} */
export const sum = (items, number) => items.reduce((total, item) => total + number(item), 0);

/** @type {(bytes: number) => string} */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}

/** @type {(ms: number) => string} */
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

/**
 * In the browser's time zone. A producer can put any number in a record, and an invalid date is shown as a number.
 * @type {(ms: number) => string}
 */
export function timestamp(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  return ms < 0 || Number.isNaN(local.getTime()) ? String(ms) : local.toISOString().replace("T", " ").slice(0, -1);
}
