// The record browser: one partition, a page at a time.

import { h } from "./dom.js";
import { watch } from "./feeds.js";
import { count, size, timestamp } from "./format.js";
import { inline } from "./payload.js";
import { adjust, here, linkTo, linkWith } from "./place.js";
import { recordPanel } from "./record.js";
import { table } from "./table.js";
import { badge, button, heading, link, loaded, panel } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Data } from "./payload.js" */
/** @import { Changes } from "./place.js" */
/** @typedef {{start: Data, bytes: number} | null} Preview */
/** @typedef {{offset: number, timestamp: number, key: Preview, value: Preview, headers: number}} Row */
/**
 * @typedef {object} Page
 * @property {number} start_offset
 * @property {number} high_watermark
 * @property {Row[]} records
 * @property {number | null} older
 * @property {number | null} newer
 */

/** @type {(changes: Changes) => void} */
const turnTo = (changes) => adjust({ from: undefined, before: undefined, ...changes });

/** @type {(topic: string, partition: string) => Content} */
export function recordsView(topic, partition) {
  const [from, before, offset] = [here("from"), here("before"), here("offset")];
  const isFollowing = from === undefined && before === undefined;
  const tools = [
    isFollowing && h("span", { "data-key": "following" }, badge("good", "following")),
    numberField("Partition", partition, (chosen) => turnTo({ partition: chosen || 0, offset: undefined })),
    numberField("From offset", from, (chosen) => turnTo({ from: chosen || undefined })),
  ];
  const page = watch("dashboard/records", { topic, partition, from, before });
  const list = panel(
    "Records",
    tools,
    loaded(page, (it) => [rows(it, isFollowing), pager(it, isFollowing)]),
  );
  return [
    heading(`Partition ${partition}`, link(linkTo({ topic }), topic)),
    h("div", { class: offset && "split wider" }, list, offset && recordPanel(topic, partition, offset)),
  ];
}

/** @type {(label: string, value: string | undefined, choose: (value: string) => void) => Element} */
const numberField = (label, value, choose) =>
  h(
    "label",
    { "data-key": label },
    label,
    h("input", {
      type: "number",
      min: 0,
      value,
      onchange: ({ target }) => target.reportValidity() && choose(target.value),
    }),
  );

/** @type {(page: Page, isFollowing: boolean) => Element} */
function rows({ records }, isFollowing) {
  // Opening a record pins the current page, so that its row does not scroll away.
  const held = isFollowing ? { from: records[0]?.offset } : {};
  /** @type {(preview: Preview, missing: string) => Content} */
  const cell = (preview, missing) => (preview ? inline(preview.start, preview.bytes) : badge("plain", missing));
  return table({
    rows: records,
    key: (row) => row.offset,
    isCurrent: (row) => String(row.offset) === here("offset"),
    empty: "No records here.",
    columns: [
      ["Offset", ({ offset }) => link(linkWith({ ...held, offset }), offset), "number"],
      ["Time", (row) => h("time", {}, timestamp(row.timestamp))],
      ["Key", (row) => h("div", { class: "key" }, cell(row.key, "null"))],
      ["Value", (row) => cell(row.value, "tombstone"), "wide"],
      ["Size", (row) => row.value && size(row.value.bytes), "number"],
      ["Headers", (row) => row.headers > 0 && count(row.headers), "number"],
    ],
  });
}

/** @type {(page: Page, isFollowing: boolean) => Element} */
const pager = ({ start_offset, high_watermark, older, newer }, isFollowing) =>
  h(
    "div",
    { class: "bar foot", "data-key": "pages" },
    h("span", {}, `Start ${count(start_offset)} · high watermark ${count(high_watermark)}`),
    button("Oldest", older !== null && (() => turnTo({ from: start_offset }))),
    button("Older", older !== null && (() => turnTo({ before: older }))),
    button("Newer", newer !== null && (() => turnTo({ from: newer }))),
    button("Newest", !isFollowing && (() => turnTo({}))),
  );
