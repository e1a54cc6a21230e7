// One record in full.

import { h } from "./dom.js";
import { watch } from "./feeds.js";
import { size, timestamp } from "./format.js";
import { inline, payloadOf, printed, save } from "./payload.js";
import { adjust, here } from "./place.js";
import { pagedTable } from "./table.js";
import { badge, button, facts, loaded, note, panel } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Data, Payload } from "./payload.js" */
/**
 * @typedef {object} KafkaRecord
 * @property {number} offset
 * @property {number} timestamp
 * @property {Data | null} key
 * @property {Data | null} value
 * @property {[string, Data | null][]} headers
 */

/** @type {WeakMap<KafkaRecord, (Payload | null)[]>} The page is drawn each second, and a value can be megabytes. */
const decoded = new WeakMap();

/** Closes the record, and hands the focus back to its row. */
export function closeRecord() {
  const row = document.querySelector("tr[aria-current] a");
  if (row instanceof HTMLElement) row.focus();
  adjust({ offset: undefined });
}

/** @type {(topic: string, partition: string, offset: string) => Element} */
export function recordPanel(topic, partition, offset) {
  const feed = watch("records", { topic, partition, from: offset, limit: 1 }, { once: true });
  /** @type {(found: KafkaRecord[]) => Content} */
  const body = ([record]) =>
    String(record?.offset) === offset
      ? details(record, `${topic}-${partition}-${offset}`)
      : note("No record that a consumer can see has this offset.");
  return panel("Record", button("Close", closeRecord), loaded(feed, body));
}

/** @type {(record: KafkaRecord, fileName: string) => Content} */
function details(record, fileName) {
  const payloads = decoded.get(record) ?? [record.key, record.value].map((it) => (it === null ? it : payloadOf(it)));
  decoded.set(record, payloads);
  const [key, value] = payloads;
  return [
    facts([
      ["Offset", record.offset],
      ["Time", timestamp(record.timestamp)],
    ]),
    part("Key", key ? contents(key, "key", fileName) : [badge("plain", "null")]),
    part("Value", value ? contents(value, "value", fileName) : [badge("plain", "tombstone")]),
    part("Headers", [null, headers(record)]),
  ];
}

/** @type {(title: string, content: Content[]) => Element} */
const part = (title, [tools, body]) =>
  h(
    "section",
    { class: "part", "aria-label": title, "data-key": title },
    h("div", { class: "bar" }, h("h3", {}, title), tools),
    body,
  );

/** @type {(payload: Payload, name: "key" | "value", fileName: string) => Content[]} */
function contents(payload, name, fileName) {
  const chosen = payload.forms.find((form) => form === here(`${name}-as`)) ?? payload.forms[0];
  const choices = payload.forms.map((form) => {
    const onclick = () => adjust({ [`${name}-as`]: form });
    return h("button", { type: "button", "aria-pressed": String(form === chosen), onclick }, form);
  });
  const tools = [
    h("span", { class: "muted" }, size(payload.bytes.length)),
    h("span", { class: "choices" }, choices),
    button("Save", () => save(payload, `${fileName}.${name}`), `Save the ${name}`),
  ];
  const { content, isWhole } = printed(payload, chosen);
  const rest = !isWhole && note(`This is only the start. Save the ${name} to see all of it.`);
  return [tools, [h("pre", { tabindex: 0 }, content), rest]];
}

/** @type {(record: KafkaRecord) => Content} */
const headers = (record) =>
  pagedTable("headers", {
    rows: [...record.headers.entries()],
    key: ([index]) => index,
    empty: "None.",
    columns: [
      ["Name", ([, [name]]) => h("code", {}, name), "name"],
      [
        "Value",
        ([, [, value]]) => (value === null ? badge("plain", "null") : h("div", { class: "whole" }, inline(value))),
      ],
    ],
  });
