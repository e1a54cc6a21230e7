// One consumer group: its lag over time, its members and its commits.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { watch } from "./feeds.js";
import { count } from "./format.js";
import { linkTo } from "./place.js";
import { filter, pagedTable } from "./table.js";
import { badge, brokerChip, facts, heading, link, loaded, note, panel } from "./widgets.js";

/** @import { Sample } from "./chart.js" */
/** @import { Content } from "./dom.js" */
/** @typedef {{id: string, instance_id: string | null, client_id: string, partitions: [string, number][]}} Member */
/** @typedef {{topic: string, partition: number, offset: number, lag: number | null}} Commit */
/**
 * @typedef {object} Group
 * @property {number} coordinator
 * @property {string} protocol
 * @property {string} state
 * @property {number} generation
 * @property {string | null} assignor
 * @property {Member[]} members
 * @property {Commit[]} offsets
 */

const NAMED_PARTITIONS = 8;

/** @type {(state: string) => Element} */
export const groupState = (state) => badge(state === "Stable" ? "good" : state === "Empty" ? "plain" : "warn", state);

/** @type {(id: string) => Content} */
export function groupView(id) {
  const group = watch("group", { group: id });
  const commitsAndMembers = loaded(group, (it) =>
    h("div", { class: "split even" }, commitsPanel(it), membersPanel(it)),
  );
  return [
    heading(id),
    panel("Lag", group.value && summary(group.value), loaded(watch("dashboard/lag", { group: id }), history)),
    commitsAndMembers,
  ];
}

/** @type {(samples: Sample[]) => Element} */
const history = (samples) =>
  samples.some(({ lag }) => lag !== null) ? chart(samples) : note("No lag is known yet. It takes a commit.");

/** @type {(group: Group) => Element} */
const summary = (group) =>
  facts([
    ["State", groupState(group.state)],
    ["Protocol", group.protocol],
    ["Assignor", group.assignor ?? "–"],
    ["Generation", group.generation],
    ["Coordinator", brokerChip(group.coordinator)],
  ]);

/** @type {(group: Group) => Element} */
function commitsPanel({ offsets }) {
  /** @type {(commit: Commit) => string} */
  const nameOf = ({ topic, partition }) => `${topic}-${partition}`;
  /** @type {(commit: Commit) => string} */
  const unread = ({ topic, partition, offset }) => linkTo({ topic, partition, from: offset });
  return panel(
    "Commits",
    filter("commits"),
    pagedTable("commits", {
      rows: offsets,
      key: nameOf,
      empty: "It has committed nothing.",
      columns: [
        ["Partition", (commit) => link(unread(commit), nameOf(commit)), "name"],
        ["Committed", (commit) => count(commit.offset), "number"],
        ["Lag", (commit) => count(commit.lag), "number"],
      ],
    }),
  );
}

/** @type {(group: Group) => Element} */
const membersPanel = ({ members }) =>
  panel(
    "Members",
    filter("members"),
    pagedTable("members", {
      rows: members,
      key: (member) => member.id,
      empty: "It has no members.",
      columns: [
        ["Client", (member) => [member.client_id, member.instance_id && ` (${member.instance_id})`], "name"],
        ["Member", (member) => h("code", {}, member.id), "name"],
        ["Partitions", assignment, "name"],
      ],
    }),
  );

/** @type {(member: Member) => string} */
function assignment({ partitions }) {
  const named = partitions.slice(0, NAMED_PARTITIONS).map((partition) => partition.join("-"));
  const more = partitions.length - named.length;
  return (named.join(", ") || "–") + (more > 0 ? ` and ${count(more)} more` : "");
}
