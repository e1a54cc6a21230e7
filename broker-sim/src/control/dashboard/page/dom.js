// Builds elements, and brings the page up to date with them. A string can only ever become a text node.

import { visible } from "./format.js";

/** @typedef {Node | string | number | false | null | undefined | {[index: number]: Content, length: number}} Content */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Properties */

const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onchange"]);

/** @type {(tag: string, properties?: Properties, ...content: Content[]) => Element} */
export const h = (tag, properties = {}, ...content) => fill(document.createElement(tag), properties, content);

/** @type {typeof h} */
export const svg = (tag, properties = {}, ...content) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, content);

/** @type {(element: Element, properties: Properties, content: Content) => Element} */
function fill(element, properties, content) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  append(element, content);
  return element;
}

/** @type {(parent: Element, content: Content) => void} */
function append(parent, content) {
  if (Array.isArray(content)) content.forEach((part) => append(parent, part));
  else if (content instanceof Node) parent.append(content);
  else if (content || content === 0) parent.append(visible(String(content)));
}

/**
 * Makes an element's children match `content`. Children are reused where possible, so focus, selection and
 * scrolling survive.
 * An element with a `data-key` is never reused for another key, so the focus cannot slip from one row to the next.
 * @type {(target: Element, content: Content) => void}
 */
export const show = (target, content) => updateChildren(target, h("div", {}, content));

/** @type {(node: Node) => string | null} */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @type {(shown: Node, wanted: Node) => void} */
function updateChildren(shown, wanted) {
  const children = [...wanted.childNodes];
  const keys = new Set(children.map(keyOf));
  for (const old of [...shown.childNodes]) if (!keys.has(keyOf(old))) old.remove();
  let old = shown.firstChild;
  for (const child of children) {
    if (old?.nodeName === child.nodeName && keyOf(old) === keyOf(child)) {
      update(old, child);
      old = old.nextSibling;
    } else shown.insertBefore(child, old);
  }
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

/** @type {(shown: Node, wanted: Node) => void} */
function update(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown instanceof HTMLElement && wanted instanceof HTMLElement) {
    for (const name of HANDLERS) Object.assign(shown, { [name]: wanted[name] });
  }
  if (shown instanceof HTMLInputElement && shown !== document.activeElement) {
    [shown.value, shown.checked] = [shown.defaultValue, shown.defaultChecked];
  }
  updateChildren(shown, wanted);
}
