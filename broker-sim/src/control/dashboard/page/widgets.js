// The small parts that every view uses.

import { h } from "./dom.js";

/** @import { Content } from "./dom.js" */
/** @import { Feed } from "./feeds.js" */

/** @type {(tone: "good" | "warn" | "bad" | "plain", text: string) => Element} */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @type {(text: string) => Element} */
export const note = (text) => h("p", { class: "note", "data-key": "note" }, text);

/** @type {(text: string) => Element} */
export const notice = (text) => h("p", { class: "notice", "data-key": "notice" }, text);

/** @type {(href: string, text: Content) => Element} */
export const link = (href, text) => h("a", { href }, text);

/**
 * A button with no action is disabled, but can still keep the focus.
 * @type {(text: string, action: (() => void) | false, label?: string) => Element}
 */
export const button = (text, action, label) =>
  h("button", { type: "button", "aria-label": label, "aria-disabled": !action, onclick: action }, text);

/**
 * Each broker has one colour throughout the page.
 * @type {(id: number) => string}
 */
export const colourOf = (id) => `colour-${id % 6}`;

/** @type {(id: number) => Element} */
export const brokerChip = (id) => h("span", { class: `chip ${colourOf(id)}` }, id);

/** @type {(title: string, tools: Content, ...body: Content[]) => Element} */
export const panel = (title, tools, ...body) =>
  h(
    "section",
    { class: "panel", "aria-label": title, "data-key": title },
    h("div", { class: "bar", "data-key": "bar" }, h("h2", {}, title), tools),
    body,
  );

/**
 * The breadcrumbs from the overview to the current view.
 * @type {(title: string, ...parents: Element[]) => Element}
 */
export const heading = (title, ...parents) =>
  h(
    "nav",
    { "aria-label": "Breadcrumb", "data-key": "heading" },
    [link("#", "Overview"), ...parents].map((parent) => [parent, h("span", { "aria-hidden": true }, "/")]),
    h("h1", {}, title),
  );

/** @type {(pairs: [string, Content][]) => Element} */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts", "data-key": "facts" },
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * Draws a feed's value, or says why there is none.
 * @type {<T>(feed: Feed<T>, draw: (value: T) => Content) => Content}
 */
export function loaded({ value, refusal, silentSince }, draw) {
  if (value) return draw(value);
  return refusal ? notice(`Not available: ${refusal}.`) : note(silentSince ? "No answer." : "Loading…");
}
