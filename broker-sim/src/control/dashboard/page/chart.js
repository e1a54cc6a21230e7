// Lag over time, as a line that breaks where the lag is unknown.

import { h, svg } from "./dom.js";
import { clock, count } from "./format.js";

/** @typedef {{at_ms: number, lag: number | null}} Sample */

const LEAST_SPAN_MS = 30_000;

/**
 * `x` and `y` run from 0 to 1. A `y` of null is a gap.
 * @type {(points: {x: number, y: number | null}[], style: string, label: string) => Element}
 */
function plot(points, style, label) {
  /** @type {[x: string, y: string][][]} */
  const runs = [[]];
  for (const { x, y } of points) {
    if (y === null) runs.push([]);
    else runs[runs.length - 1].push([(100 * x).toFixed(2), (100 - 100 * Math.max(0, y)).toFixed(2)]);
  }
  const drawn = runs.filter((run) => run.length > 0);
  const line = drawn.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
  const area = drawn.map((run) => `M${run[0][0]},100L${run.join(" ")}V100Z`).join("");
  return svg(
    "svg",
    { class: style, viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    svg("path", { class: "area", d: area }),
    svg("path", { class: "line", d: line }),
  );
}

/** @type {(lags: (number | null)[]) => number} */
const highest = (lags) => Math.max(0, ...lags.map((lag) => lag ?? 0));

/** @type {(lags: (number | null)[]) => string} */
const describe = (lags) => `Lag over time: highest ${count(highest(lags))}, latest ${count(lags.at(-1))}`;

/** @type {(lags: (number | null)[]) => Element} */
export function sparkline(lags) {
  const [top, steps] = [highest(lags) || 1, Math.max(lags.length - 1, 1)];
  const points = lags.map((lag, index) => ({ x: index / steps, y: lag === null ? null : lag / top }));
  return plot(points, "sparkline", describe(lags));
}

/** @type {(samples: Sample[]) => Element} */
export function chart(samples) {
  const lags = samples.map(({ lag }) => lag);
  const peak = Math.max(highest(lags), 2);
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(peak / 2)));
  const top = Math.ceil(peak / unit) * unit;
  const start = samples[0].at_ms;
  const span = Math.max(samples[samples.length - 1].at_ms - start, LEAST_SPAN_MS);
  const points = samples.map(({ at_ms, lag }) => ({ x: (at_ms - start) / span, y: lag === null ? null : lag / top }));
  /** @type {(style: string, label: (share: number) => string) => Element} */
  const axis = (style, label) =>
    h("div", { class: style, "aria-hidden": true }, ...[0, 0.5, 1].map((share) => h("span", {}, label(share))));
  return h(
    "div",
    { class: "chart" },
    axis("axis up", (share) => count(share * top)),
    plot(points, "plot", describe(lags)),
    axis("axis along", (share) => clock(start + share * span)),
  );
}
