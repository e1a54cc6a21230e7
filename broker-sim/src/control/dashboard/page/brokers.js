// A card for each broker, with its buttons.

import { h } from "./dom.js";
import { command, redraw } from "./feeds.js";
import { count } from "./format.js";
import { badge, button, colourOf, facts } from "./widgets.js";

/** @typedef {{secs: number, nanos: number}} Duration */
/**
 * @typedef {object} Broker
 * @property {number} id
 * @property {string} address
 * @property {string | null} rack
 * @property {boolean} running
 * @property {boolean} fenced
 * @property {boolean} isolated
 * @property {number[]} cut_from
 * @property {Duration} follower_delay
 * @property {Duration} latency
 * @property {boolean} disk_full
 * @property {number} leads
 * @property {number} replicas
 * @property {number} in_sync
 */

/** @type {Set<number>} The brokers that a call is under way for. */
const busy = new Set();
/** @type {string | undefined} Why the latest press of a button did nothing. */
export let lastFailure;

/** @type {(verb: string, id: number) => Promise<void>} */
async function press(verb, id) {
  busy.add(id);
  lastFailure = undefined;
  redraw();
  const failure = await command(verb.toLowerCase(), { broker: id });
  if (failure) lastFailure = `${verb} broker ${id} failed: ${failure}.`;
  busy.delete(id);
  redraw();
}

/** @type {(broker: Broker) => string[]} */
function faultsOf(broker) {
  /** @type {(name: string, delay: Duration) => string | false} */
  const delay = (name, { secs, nanos }) => secs + nanos > 0 && `${name} ${count(secs * 1e3 + nanos / 1e6)} ms`;
  return [
    broker.isolated && "isolated",
    broker.cut_from.length > 0 && `cut from ${broker.cut_from.join(", ")}`,
    delay("slow follower", broker.follower_delay),
    delay("latency", broker.latency),
    broker.disk_full && "disk full",
  ].filter((fault) => fault !== false);
}

/** @type {(broker: Broker, isLive: boolean) => Element} */
export function brokerCard(broker, isLive) {
  const { id, running } = broker;
  const faults = faultsOf(broker);
  const state = !running ? badge("bad", "down") : broker.fenced ? badge("warn", "fenced") : badge("good", "running");
  /** @type {(verb: string, applies: boolean) => Element} */
  const action = (verb, applies) =>
    button(verb, applies && isLive && !busy.has(id) && (() => press(verb, id)), `${verb} broker ${id}`);
  return h(
    "article",
    { class: `broker ${running ? colourOf(id) : "down"}`, "aria-label": `Broker ${id}`, "data-key": id },
    h("div", { class: "bar" }, h("h2", {}, `Broker ${id}`), state),
    h("code", {}, broker.address, broker.rack !== null && ` · rack ${broker.rack}`),
    facts([
      ["Leads", count(broker.leads)],
      ["In sync", `${count(broker.in_sync)} of ${count(broker.replicas)}`],
    ]),
    h("div", { class: "faults" }, ...faults.map((fault) => badge("warn", fault))),
    h(
      "div",
      { class: "actions" },
      [action("Kill", running), action("Stop", running), action("Restart", true)],
      action("Heal", faults.length > 0),
    ),
  );
}
