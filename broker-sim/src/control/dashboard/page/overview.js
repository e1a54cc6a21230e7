// The first view: topics, groups and what has changed.

import { sparkline } from "./chart.js";
import { h } from "./dom.js";
import { clock, count } from "./format.js";
import { groupState } from "./group.js";
import { linkTo } from "./place.js";
import { filter, pagedTable } from "./table.js";
import { badge, link, note, notice, panel } from "./widgets.js";

/** @import { Broker } from "./brokers.js" */
/** @import { Content } from "./dom.js" */
/**
 * @typedef {object} Topic
 * @property {string} name
 * @property {boolean} internal
 * @property {number} partitions
 * @property {number} replicas
 * @property {number | null} offsets
 * @property {number} leaderless
 * @property {number} under_replicated
 */
/** @typedef {{id: string, state: string, members: number, lags: (number | null)[]}} Group */
/** @typedef {{number: number, at_ms: number, kind: string, broker?: number, names: string[], more: number}} Change */
/**
 * @typedef {object} Overview
 * @property {string} bootstrap_servers
 * @property {Broker[]} brokers
 * @property {Topic[]} topics
 * @property {{rows: Group[], failure: string | null} | null} groups
 * @property {Change[]} changes
 */

/** @type {Record<string, [tone: string, words: string]>} */
const CHANGES = {
  down: ["bad", "went down"],
  fenced: ["warn", "was fenced"],
  running: ["good", "is running"],
  created: ["plain", "Created"],
  deleted: ["plain", "Deleted"],
  "left-isr": ["warn", "left the ISR of"],
  "joined-isr": ["good", "joined the ISR of"],
  leads: ["plain", "now leads"],
  leaderless: ["bad", "No leader for"],
};

/** @type {(counts: {leaderless: number, under_replicated: number}) => Element[]} */
export const troubles = ({ leaderless, under_replicated }) =>
  [
    leaderless > 0 && badge("bad", `${count(leaderless)} without a leader`),
    under_replicated > 0 && badge("warn", `${count(under_replicated)} under-replicated`),
  ].filter((trouble) => trouble !== false);

/** @type {(overview: Overview) => Content} */
export const overviewView = ({ topics, groups, changes }) => [
  h("h1", { class: "unseen" }, "Overview"),
  h("div", { class: "split" }, h("div", {}, topicsPanel(topics), groupsPanel(groups)), changesPanel(changes)),
];

/** @type {(topics: Topic[]) => Element} */
const topicsPanel = (topics) =>
  panel(
    "Topics",
    filter("topics"),
    pagedTable("topics", {
      rows: topics.toSorted((a, b) => Number(a.internal) - Number(b.internal)),
      key: (topic) => topic.name,
      empty: "No topics yet.",
      columns: [
        ["Topic", (topic) => link(linkTo({ topic: topic.name }), topic.name), "name"],
        ["Partitions", (topic) => count(topic.partitions), "number"],
        ["Replicas", (topic) => topic.replicas, "number"],
        ["Offsets", (topic) => count(topic.offsets), "number"],
        ["State", (topic) => (troubles(topic).length > 0 ? troubles(topic) : badge("good", "in sync"))],
      ],
    }),
  );

/** @type {(groups: Overview["groups"]) => Element} */
const groupsPanel = (groups) =>
  panel(
    "Groups",
    filter("groups"),
    groups?.failure && notice(`The groups are out of date: ${groups.failure}.`),
    pagedTable("groups", {
      rows: groups?.rows ?? [],
      key: (group) => group.id,
      empty: groups ? "No consumer groups yet." : "Loading…",
      columns: [
        ["Group", (group) => link(linkTo({ group: group.id }), group.id || "(no name)"), "name"],
        ["State", (group) => groupState(group.state)],
        ["Members", (group) => count(group.members), "number"],
        ["Lag", (group) => count(group.lags.at(-1)), "number"],
        ["Trend", (group) => sparkline(group.lags)],
      ],
    }),
  );

/** @type {(changes: Change[]) => Element} */
export const changesPanel = (changes) =>
  panel(
    "Changes",
    null,
    changes.length === 0
      ? note("None yet. Kill a broker to see leaders and ISRs move.")
      : h("ol", { class: "changes", tabindex: 0, "aria-label": "Changes, newest first" }, changes.map(changeLine)),
  );

/** @type {(change: Change) => Element} */
function changeLine({ number, at_ms, kind, broker, names, more }) {
  const [tone, words] = CHANGES[kind];
  const parts = [
    broker !== undefined && `Broker ${broker}`,
    words,
    names.join(", "),
    more && `and ${count(more)} more`,
  ];
  const sentence = h("span", {}, parts.filter(Boolean).join(" "));
  return h("li", { class: tone, "data-key": number }, h("time", {}, clock(at_ms)), sentence);
}
