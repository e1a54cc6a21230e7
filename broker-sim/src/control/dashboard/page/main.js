// Draws the frame of the page, and the view that the URL names.

import { brokerCard, lastFailure } from "./brokers.js";
import { show } from "./dom.js";
import { keepDrawing, watch } from "./feeds.js";
import { clock, plural, sum, visible } from "./format.js";
import { groupView } from "./group.js";
import { changesPanel, overviewView, troubles } from "./overview.js";
import { here } from "./place.js";
import { closeRecord } from "./record.js";
import { recordsView } from "./records.js";
import { topicView } from "./topic.js";
import { badge, loaded, notice } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Feed } from "./feeds.js" */
/** @import { Overview } from "./overview.js" */

const [servers, health, alerts, brokers, view] = ["servers", "health", "alerts", "brokers", "view"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** @type {(overview: Overview) => Content} */
function healthOf({ brokers, topics }) {
  const down = brokers.filter((broker) => !broker.running).length;
  const found = troubles({
    leaderless: sum(topics, (topic) => topic.leaderless),
    under_replicated: sum(topics, (topic) => topic.under_replicated),
  });
  if (down > 0) found.unshift(badge("bad", `${plural(down, "broker")} down`));
  return found.length > 0 ? found : badge("good", "all in sync");
}

/** @type {(cluster: Feed<Overview>) => {title: string, content: Content}} */
function currentView(cluster) {
  const [group, topic, partition] = [here("group"), here("topic"), here("partition")];
  if (group !== undefined) return { title: `Group ${group}`, content: groupView(group) };
  if (topic === undefined) return { title: "Overview", content: loaded(cluster, overviewView) };
  if (partition !== undefined) return { title: `Records of ${topic}`, content: recordsView(topic, partition) };
  return { title: `Topic ${topic}`, content: topicView(topic, changesPanel(cluster.value?.changes ?? [])) };
}

let shownTitle = "";

keepDrawing(() => {
  /** @type {Feed<Overview>} */
  const cluster = watch("dashboard/overview");
  const { value, silentSince } = cluster;
  const gone =
    silentSince &&
    `The cluster is gone: it has not answered since ${clock(silentSince)}. ` +
      "This is how it last looked. The page carries on if it comes back.";
  const alert = gone || lastFailure;
  document.body.classList.toggle("gone", Boolean(gone));
  show(alerts, alert && notice(alert));
  show(servers, value?.bootstrap_servers);
  show(health, gone ? badge("bad", "no answer") : value && healthOf(value));
  show(
    brokers,
    value?.brokers.map((broker) => brokerCard(broker, !gone)),
  );

  const { title, content } = currentView(cluster);
  if (title !== shownTitle) {
    document.title = `${visible(title)} · broker-sim`;
    view.replaceChildren();
    // The focused link is gone, so move the focus. Otherwise keyboard navigation would restart at the top.
    if (shownTitle) view.focus({ preventScroll: true });
    shownTitle = title;
  }
  show(view, content);
});

addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && here("offset") !== undefined) closeRecord();
});
