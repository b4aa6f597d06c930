// `StatusStore` polls the processor's counters every second, and derives the time series that the charts show.

import { callApi, startPolling } from "./api.js";
import { setText } from "./dom.js";

/** @import { Json } from "./json.js" */

const MAX_SERIES_LENGTH = 90;
/** A rate is averaged over this many snapshots, which smooths the bursts of windowed output. */
const RATE_SNAPSHOT_COUNT = 4;
/** A snapshot that follows the previous one sooner, as after a command, adds no point to the series. */
const MIN_SNAPSHOT_INTERVAL_SECS = 0.5;
const COUNTERS = ["in", "out", "errors", "exported"];
const METRICS = [...COUNTERS, "backlog", "lagMs"];

/** Dispatches "change" after each poll, and "release" when a route is started or stopped. */
class StatusStore extends EventTarget {
  /** The latest response of `GET status`. @type {Json} */
  latest;
  /** The error of the latest poll, if it failed. @type {Error | undefined} */
  lastError;
  /** The key is `<metric>/<name>`. An empty name holds the total. @type {Map<string, number[]>} */
  #series = new Map();
  /** @type {Json[]} */
  #snapshots = [];

  /** @param {AbortSignal} signal */
  pollUntilAborted(signal) {
    /** @param {Error} error */
    const handleError = (error) => {
      this.lastError = Object(error).status === 401 ? undefined : error;
      if (this.lastError) this.dispatchEvent(new Event("change"));
    };
    startPolling(1000, signal, () => this.fetchStatus(), handleError);
  }

  async fetchStatus() {
    const current = await callApi("GET", "status");
    const getAgeSecs = (/** @type {Json} */ snapshot) =>
      (current.processor.uptimeMs - snapshot.processor.uptimeMs) / 1000;
    // A snapshot with a negative age was taken before the processor restarted.
    this.#snapshots = this.#snapshots.filter((snapshot) => getAgeSecs(snapshot) >= 0).slice(-RATE_SNAPSHOT_COUNT);
    if (this.#snapshots.length === 0) {
      this.#snapshots.push(current);
    } else if (getAgeSecs(this.#snapshots.at(-1)) > MIN_SNAPSHOT_INTERVAL_SECS) {
      this.#extendSeries(this.#snapshots[0], current, getAgeSecs(this.#snapshots[0]));
      this.#snapshots.push(current);
    }
    this.latest = current;
    this.lastError = undefined;
    this.dispatchEvent(new Event("change"));
  }

  /**
   * Calls `listener` with the latest status, now and after each poll, until `signal` aborts.
   * @param {AbortSignal} signal @param {(status: Json) => void} listener
   */
  addStatusListener(signal, listener) {
    const notifyListener = () => {
      if (this.latest) listener(this.latest);
    };
    this.addEventListener("change", notifyListener, { signal });
    notifyListener();
  }

  /**
   * Returns the rates of a counter or the values of a gauge, oldest first. Without `name`, it returns the total of
   * all routes and streams.
   * @param {string} metric
   */
  getSeries(metric, name = "") {
    return this.#series.get(`${metric}/${name}`) ?? [];
  }

  /** @param {Json} previous @param {Json} current @param {number} elapsedSecs */
  #extendSeries(previous, current, elapsedSecs) {
    const values = new Map(METRICS.map((metric) => [`${metric}/`, 0]));
    for (const kind of ["routes", "streams"]) {
      const previousStats = new Map(previous[kind].map((/** @type {Json} */ stats) => [getName(stats), stats]));
      for (const stats of current[kind]) {
        const name = getName(stats);
        for (const metric of METRICS.filter((metric) => metric in stats)) {
          const increase = Math.max(0, stats[metric] - (previousStats.get(name)?.[metric] ?? 0));
          const value = COUNTERS.includes(metric) ? increase / elapsedSecs : stats[metric];
          values.set(`${metric}/${name}`, value);
          values.set(`${metric}/`, (values.get(`${metric}/`) ?? 0) + value);
        }
      }
    }
    // A new map drops the series of routes and streams that no longer exist.
    const series = new Map();
    for (const [key, value] of values) {
      series.set(key, [...(this.#series.get(key) ?? []), value].slice(-MAX_SERIES_LENGTH));
    }
    this.#series = series;
  }
}

export const statusStore = new StatusStore();

/** Returns the `id` of a route, or the `name` of any other item. @param {Json} item */
export const getName = (item) => item?.id ?? item?.name;

/** Shows the state of a route or stream in `badge`. @param {HTMLElement} badge @param {Json} stats */
export function updateStateBadge(badge, stats) {
  const { label, variant } = getState(stats);
  setText(badge, label);
  badge.className = `pill ${variant}`;
}

/** @param {Json} stats */
function getState(stats) {
  if (stats.idle) return { label: "Stopped", variant: "" };
  if (stats.paused) return { label: "Paused", variant: "warning" };
  if (stats.spooling) return { label: "Spooling", variant: "warning" };
  if (stats.connected === false) return { label: "No input", variant: "error" };
  return stats.lastError ? { label: "Retrying", variant: "error" } : { label: "Running", variant: "success" };
}
