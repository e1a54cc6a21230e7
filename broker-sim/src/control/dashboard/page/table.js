// Tables. A long one is filtered and shown a page at a time, so that drawing costs the same at any length.

import { h } from "./dom.js";
import { count } from "./format.js";
import { adjust, here } from "./place.js";
import { button, note } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => Content, style?: "number" | "wide" | "name"]} Column
 */
/**
 * @template T
 * @typedef {object} Table
 * @property {T[]} rows
 * @property {(row: T) => string | number} key
 * @property {Column<T>[]} columns
 * @property {string} empty What stands in place of no rows.
 * @property {(row: T) => boolean} [isCurrent]
 */

const PAGE_ROWS = 25;

/** @type {<T>(table: Table<T>) => Element} */
export function table({ rows, key, columns, empty, isCurrent }) {
  if (rows.length === 0) return note(empty);
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": key(row), "aria-current": isCurrent?.(row) },
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    ),
  );
  const whole = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines));
  return h("div", { class: "scroll", "data-key": "table" }, whole);
}

/**
 * `name` identifies this table's filter and page in the URL. The filter searches the rows' keys.
 * @type {<T>(name: string, table: Table<T>) => Content}
 */
export function pagedTable(name, whole) {
  const wanted = here(`${name}-filter`)?.toLowerCase() ?? "";
  const rows = whole.rows.filter((row) => String(whole.key(row)).toLowerCase().includes(wanted));
  const last = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(last, Math.trunc(Number(here(`${name}-page`))) || 1));
  const [from, to] = [(page - 1) * PAGE_ROWS, Math.min(page * PAGE_ROWS, rows.length)];
  /** @type {(text: string, to: number) => Element} */
  const turn = (text, to) => button(text, to !== page && (() => adjust({ [`${name}-page`]: to })));
  return [
    table({ ...whole, rows: rows.slice(from, to), empty: wanted ? "Nothing matches the filter." : whole.empty }),
    last > 1 &&
      h(
        "div",
        { class: "bar foot", "data-key": "pages" },
        h("span", {}, `${count(from + 1)}–${count(to)} of ${count(rows.length)}`),
        [turn("First", 1), turn("Previous", Math.max(1, page - 1))],
        [turn("Next", Math.min(last, page + 1)), turn("Last", last)],
      ),
  ];
}

/**
 * The filter of the paged table of this name.
 * @type {(name: string) => Element}
 */
export const filter = (name) =>
  h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": `Filter ${name}`,
    value: here(`${name}-filter`),
    oninput: ({ target }) => adjust({ [`${name}-filter`]: target.value || undefined, [`${name}-page`]: undefined }),
  });
