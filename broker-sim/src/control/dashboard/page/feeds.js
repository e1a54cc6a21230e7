// Calls to the control endpoint. A feed polls one call for as long as the page shows its data.

import { query } from "./place.js";

/** @import { Changes } from "./place.js" */
/**
 * @template T
 * @typedef {object} Feed
 * @property {T} [value] The latest reply.
 * @property {string} [refusal] What the endpoint said in place of one.
 * @property {number} [silentSince] When it was first found not to answer.
 */
/** @typedef {Feed<any> & {url: string, stop: AbortController}} Running */

const PAUSE_MS = 1000;
const PATIENCE_MS = 10_000;
/** A slow reply is asked for less often, so that watching a large cluster does not load it. */
const PAUSE_TO_WORK = 4;

/** @type {Map<string, Running>} */
const feeds = new Map();
/** @type {Set<string>} */
const drawn = new Set();
let draw = () => {};

class Refusal extends Error {}

/** @type {(url: string, options: RequestInit) => Promise<any>} */
async function request(url, options) {
  const response = await fetch(url, options);
  const body = await response.json();
  if (!response.ok) throw new Refusal(body.error);
  return body;
}

/**
 * The latest reply to a call. After its arguments change, the previous reply is kept until the new one arrives.
 * @type {(call: string, values?: Changes, options?: {once?: boolean}) => Feed<any>}
 */
export function watch(call, values = {}, { once = false } = {}) {
  const url = `/${call}?${query(values)}`;
  const before = feeds.get(call);
  drawn.add(call);
  if (before?.url === url && !before.stop.signal.aborted) return before;
  before?.stop.abort();
  const feed = { ...before, url, stop: new AbortController() };
  feeds.set(call, feed);
  void poll(feed, once);
  return feed;
}

/** @type {(feed: Running, once: boolean) => Promise<void>} */
async function poll(feed, once) {
  while (!feed.stop.signal.aborted) {
    const started = Date.now();
    const signal = AbortSignal.any([feed.stop.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const news = await request(feed.url, { signal }).then(
      (value) => ({ value, refusal: undefined, silentSince: undefined }),
      (error) =>
        error instanceof Refusal
          ? { value: undefined, refusal: error.message, silentSince: undefined }
          : { silentSince: feed.silentSince ?? started },
    );
    if (feed.stop.signal.aborted) return;
    Object.assign(feed, news);
    redraw();
    if (once && feed.value && !feed.silentSince) return;
    const pause = feed.silentSince ? 0 : (Date.now() - started) * PAUSE_TO_WORK;
    await new Promise((wake) => setTimeout(wake, Math.max(PAUSE_MS, pause)));
  }
}

/**
 * Makes a call that changes the cluster, and then refreshes every feed. Resolves to the error message, if it failed.
 * @type {(call: string, values: Changes) => Promise<string | undefined>}
 */
export async function command(call, values) {
  const failure = await request(`/${call}?${query(values)}`, { method: "POST" }).then(
    () => undefined,
    (error) => (error instanceof Refusal ? error.message : "the cluster does not answer"),
  );
  feeds.forEach((feed) => feed.stop.abort());
  return failure;
}

/** Draws the page, and ends the feeds that it no longer uses. */
export function redraw() {
  drawn.clear();
  draw();
  for (const [call, feed] of feeds) {
    if (drawn.has(call)) continue;
    feed.stop.abort();
    feeds.delete(call);
  }
}

/** @type {(drawPage: () => void) => void} */
export function keepDrawing(drawPage) {
  draw = drawPage;
  addEventListener("hashchange", redraw);
  redraw();
}
