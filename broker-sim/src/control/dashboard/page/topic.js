// One topic: who leads and who is in sync, partition by partition.

import { h } from "./dom.js";
import { watch } from "./feeds.js";
import { count } from "./format.js";
import { adjust, here, linkTo } from "./place.js";
import { filter, pagedTable, table } from "./table.js";
import { badge, brokerChip, heading, link, loaded, panel } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {number | null} leader
 * @property {number} leader_epoch
 * @property {number[]} replicas
 * @property {number[]} isr
 * @property {number[]} adding
 * @property {number[]} removing
 * @property {number} start_offset
 * @property {number} high_watermark
 */
/** @typedef {{name: string, configs: Record<string, string>, partitions: Partition[]}} Topic */

/** @type {(partition: Partition) => boolean} */
const isInSync = ({ isr, replicas }) => isr.length === replicas.length;

/** @type {(name: string, beside: Content) => Content} */
export const topicView = (name, beside) => [
  heading(name),
  h(
    "div",
    { class: "split" },
    h(
      "div",
      {},
      loaded(watch("topic", { topic: name }), (topic) => [partitionsPanel(topic), settingsPanel(topic)]),
    ),
    beside,
  ),
];

/** @type {(topic: Topic) => Element} */
function partitionsPanel({ name, partitions }) {
  const onlyTroubled = here("troubled") !== undefined;
  const toggle = h("input", {
    type: "checkbox",
    checked: onlyTroubled,
    onchange: ({ target }) => adjust({ troubled: target.checked ? "" : undefined }),
  });
  /** @type {(offset: number) => string} */
  const known = (offset) => count(offset < 0 ? null : offset);
  return panel(
    "Partitions",
    [h("label", {}, toggle, "Only those not in sync"), filter("partitions")],
    pagedTable("partitions", {
      rows: onlyTroubled ? partitions.filter((it) => !isInSync(it)) : partitions,
      key: (it) => it.partition,
      empty: "Every partition is in sync.",
      columns: [
        ["Partition", ({ partition }) => link(linkTo({ topic: name, partition }), `${name}-${partition}`), "name"],
        ["Leader", (it) => (it.leader === null ? badge("bad", "none") : brokerChip(it.leader))],
        ["Epoch", (it) => it.leader_epoch, "number"],
        ["In sync", (it) => chips(it.replicas.filter((id) => it.isr.includes(id)))],
        [
          "Out of sync",
          (it) => [
            chips(
              it.replicas.filter((id) => !it.isr.includes(id)),
              "out",
            ),
            move(it),
          ],
        ],
        ["Start", (it) => known(it.start_offset), "number"],
        ["High watermark", (it) => known(it.high_watermark), "number"],
      ],
    }),
  );
}

/** @type {(ids: number[], style?: string) => Element} */
const chips = (ids, style) =>
  h(
    "span",
    { class: style },
    ids.map((id) => [brokerChip(id), " "]),
  );

/** @type {(partition: Partition) => Content} */
const move = ({ adding, removing }) => [
  adding.length > 0 && badge("plain", `adding ${adding.join(", ")}`),
  removing.length > 0 && badge("plain", `removing ${removing.join(", ")}`),
];

/** @type {(topic: Topic) => Element} */
const settingsPanel = ({ configs }) =>
  panel(
    "Settings",
    null,
    table({
      rows: Object.entries(configs),
      key: ([name]) => name,
      empty: "It takes every setting from the brokers.",
      columns: [
        ["Name", ([name]) => h("code", {}, name)],
        ["Value", ([, value]) => h("code", {}, value), "name"],
      ],
    }),
  );
