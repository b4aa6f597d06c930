// The overview: tables of the routes and streams, with their live rates.

import { callApi, startPolling } from "../lib/api.js";
import { createSparkline } from "../lib/chart.js";
import { createControls } from "../lib/controls.js";
import {
  createButton,
  createDesignerLink,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createParagraph,
  createSpan,
  createTable,
  createTableRow,
  setText,
} from "../lib/dom.js";
import { formatBytes, formatCount, formatDuration, formatQuantity, formatRate, joinDetails } from "../lib/format.js";
import { getName, statusStore } from "../lib/status.js";
import { showRejectedDialog } from "./rejected.js";

/** @import { Json } from "../lib/json.js" */
/** @typedef {{element: HTMLElement, updateRow: (stats: Json, config: Json) => void}} StatsRow */

const MAX_ROWS = 100;
/** The label of each `type` in the status's `problems`. @type {Record<string, string>} */
const PROBLEM_LABELS = {
  "source-disconnected": "Source disconnected",
  "subscription-refused": "Subscription refused",
  "sink-failing": "Sink failing",
  "route-spooling": "Route spooling",
  "reload-failed": "Reload refused",
};

/** @param {AbortSignal} signal */
export async function createView(signal) {
  let config = await callApi("GET", "config");
  startPolling(5000, signal, async () => {
    config = await callApi("GET", "config");
  });

  const subtitle = createParagraph("muted");
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Find a route or stream",
    ariaLabel: "Find by name",
  });
  const tiles = [
    createTile("Into routes", "in", "/s"),
    createTile("Out of routes", "out", "/s"),
    createTile("Errors", "errors", "/s", "error"),
    createTile("Waiting in buffers", "backlog", "records", "secondary"),
  ];
  const browserLink = createElement("a", { className: "button primary", href: "#browser" }, "Browse the topics");
  const routeTable = createStatsTable(
    "Routes",
    ["Route", "State", "In /s", "Out /s", "Errors", ""],
    createRouteRow,
    createEmptyState("No routes yet", "Select a topic in the browser, and make a route from it.", browserLink),
  );
  const streamTable = createStatsTable(
    "Streams",
    ["Stream", "State", "Delivered /s", "Backlog", "Lag", "Rejected", ""],
    createStreamRow,
    createEmptyState("No streams", "A stream buffers a route's output on disk, for files or a remote service."),
  );

  const problemList = createElement("section", { className: "card problems", ariaLabel: "Problems", hidden: true });
  const updateView = () => {
    const { processor, routes, streams, problems } = statusStore.latest;
    const { broker, uptimeMs, version } = processor;
    setText(
      subtitle,
      joinDetails(
        broker ? `Broker ${broker}` : "No local broker",
        `up ${formatDuration(uptimeMs)}`,
        `version ${version}`,
      ),
    );
    updateProblems(problemList, problems);
    for (const tile of tiles) tile.updateGauge();
    routeTable.updateRows(routes, config.component?.instances, searchInput.value);
    streamTable.updateRows(streams, config.streaming?.streams, searchInput.value);
  };
  searchInput.oninput = updateView;
  statusStore.addStatusListener(signal, updateView);
  return createDiv(
    "page overview",
    createDiv("heading", createDiv("", createHeading(1, "Overview"), subtitle), searchInput),
    problemList,
    createDiv("tiles", ...tiles.map((tile) => tile.element)),
    routeTable.element,
    streamTable.element,
  );
}

/**
 * Shows `problems` in `list`. The rows are reused, which preserves a text selection.
 * @param {HTMLElement} list @param {Json[]} problems
 */
function updateProblems(list, problems) {
  const visibleProblems = problems.slice(0, MAX_ROWS);
  list.hidden = problems.length === 0;
  while (list.children.length > visibleProblems.length) list.lastChild?.remove();
  for (const [index, { type, name, message }] of visibleProblems.entries()) {
    const row =
      list.children[index] ??
      list.appendChild(createDiv("", createSpan(""), createElement("strong"), createSpan("muted")));
    const [badge, nameText, messageText] = row.children;
    badge.className = `pill ${type === "route-spooling" ? "warning" : "error"}`;
    setText(badge, PROBLEM_LABELS[type] ?? type);
    setText(nameText, name);
    setText(messageText, message);
  }
}

/**
 * Creates the latest value and the sparkline of `metric`, for the route or stream `name`.
 * @param {string} metric @param {(value: number) => string} formatValue
 */
function createGauge(metric, name = "", formatValue = formatRate, variant = "") {
  const valueText = createSpan("number");
  const sparkline = createSparkline(variant);
  const updateGauge = () => {
    const values = statusStore.getSeries(metric, name);
    setText(valueText, values.length > 0 ? formatValue(values[values.length - 1]) : "–");
    sparkline.setValues(values);
  };
  const chart = sparkline.element;
  return { valueText, chart, element: createDiv("gauge", valueText, chart), updateGauge };
}

/** @param {string} title @param {string} metric @param {string} unit */
function createTile(title, metric, unit, variant = "") {
  const formatValue = metric === "backlog" ? formatCount : formatRate;
  const { valueText, chart, updateGauge } = createGauge(metric, "", formatValue, variant);
  const value = createDiv("", valueText, createSpan("muted", ` ${unit}`));
  return { element: createDiv("tile card", createSpan("muted", title), value, chart), updateGauge };
}

/**
 * Creates a table that reuses its row elements, so that an update does not move the keyboard focus.
 * @param {string} title @param {string[]} headings @param {(name: string) => StatsRow} createRow
 * @param {HTMLElement} emptyState
 */
function createStatsTable(title, headings, createRow, emptyState) {
  const table = createTable(headings);
  const truncationNote = createParagraph("muted truncation-note");
  /** @type {Map<string, StatsRow>} */
  let rows = new Map();
  const getKey = (/** @type {Json} */ item) => String(getName(item));

  /** @param {Json[]} allStats @param {Json[] | undefined} configs @param {string} searchText */
  const updateRows = (allStats, configs, searchText) => {
    const matches = allStats.filter((stats) => getKey(stats).toLowerCase().includes(searchText.trim().toLowerCase()));
    const visibleStats = matches.slice(0, MAX_ROWS);
    const names = visibleStats.map(getKey);
    if (names.join("/") !== [...rows.keys()].join("/")) {
      rows = new Map(names.map((name) => [name, rows.get(name) ?? createRow(name)]));
      table.tBodies[0].replaceChildren(...[...rows.values()].map((row) => row.element));
    }
    const configsByName = new Map(configs?.map((config) => [getKey(config), config]));
    for (const [index, name] of names.entries()) {
      rows.get(name)?.updateRow(visibleStats[index], configsByName.get(name) ?? {});
    }
    table.hidden = allStats.length === 0;
    emptyState.hidden = allStats.length > 0;
    truncationNote.hidden = names.length === allStats.length;
    setText(
      truncationNote,
      `Showing ${formatCount(names.length)} of ${formatCount(allStats.length)}; search for the others.`,
    );
  };
  table.hidden = true;
  emptyState.hidden = true;
  const card = createDiv("card", table, truncationNote, emptyState);
  return { element: createElement("section", {}, createHeading(2, title), card), updateRows };
}

/** @param {string} route @returns {StatsRow} */
function createRouteRow(route) {
  const caption = createDiv("muted");
  const controls = createControls({ route });
  const inputGauge = createGauge("in", route);
  const outputGauge = createGauge("out", route);
  const errorGauge = createGauge("errors", route, formatRate, "error");
  const errorButton = createButton("", () => showRejectedDialog({ route }), "borderless");
  errorButton.title = "Show rejected messages";
  return {
    element: createTableRow(
      createDiv("name", createDesignerLink({ route }, route), caption),
      controls.badge,
      inputGauge.element,
      outputGauge.element,
      createDiv("gauge", errorButton, errorGauge.chart),
      controls.buttons,
    ),
    updateRow(stats, config) {
      const dropped = stats.dropped > 0 && `${formatQuantity(stats.dropped, "message")} dropped`;
      setText(caption, joinDetails(config.description ?? config.target, dropped));
      setErrorCount(errorButton, stats.errors);
      controls.updateState(stats);
      for (const gauge of [inputGauge, outputGauge, errorGauge]) gauge.updateGauge();
    },
  };
}

/** @param {string} stream @returns {StatsRow} */
function createStreamRow(stream) {
  const caption = createDiv("");
  const controls = createControls({ stream });
  const gauges = [
    createGauge("exported", stream),
    createGauge("backlog", stream, formatCount, "secondary"),
    createGauge("lagMs", stream, formatDuration, "secondary"),
  ];
  const errorButton = createButton("", () => showRejectedDialog({ stream }), "borderless");
  errorButton.title = "Show rejected records";
  return {
    element: createTableRow(
      createDiv("name", createDesignerLink({ stream }, stream), caption),
      controls.badge,
      ...gauges.map((gauge) => gauge.element),
      errorButton,
      controls.buttons,
    ),
    updateRow(stats, config) {
      const dropped = stats.dropped > 0 && `${formatQuantity(stats.dropped, "record")} dropped`;
      const details = joinDetails(config.sink?.type, `${formatBytes(stats.diskBytes)} buffered`, dropped);
      setText(caption, stats.lastError ?? details);
      caption.className = stats.lastError ? "error-text" : "muted";
      setErrorCount(errorButton, stats.failed);
      controls.updateState(stats);
      for (const gauge of gauges) gauge.updateGauge();
    },
  };
}

/** @param {HTMLElement} button @param {number} errorCount */
function setErrorCount(button, errorCount) {
  setText(button, formatCount(errorCount));
  button.classList.toggle("error-text", errorCount > 0);
}
