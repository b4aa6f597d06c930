// The detail pane of the browser: a topic's latest message, and a plot of one of its numeric fields.

import { callApi, startPolling } from "../lib/api.js";
import { createPlot } from "../lib/chart.js";
import {
  createDesignerLink,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createSpan,
  setChildren,
  setText,
} from "../lib/dom.js";
import {
  createJsonBlock,
  formatBytes,
  formatMeasurement,
  formatQuantity,
  formatTime,
  joinDetails,
} from "../lib/format.js";
import { flattenJson } from "../lib/json.js";

/** @import { Json } from "../lib/json.js" */
/** @import { TopicNode } from "./tree.js" */
/** The numeric fields of one message, by path. @typedef {{timestampMs: number, values: Map<string, number>}} Sample */

const MAX_SAMPLES = 1200;
const MAX_SIGNALS = 64;
const MAX_SCANNED_FIELDS = 1000;
/** Delays the first poll, so that moving quickly through the topics does not open a connection for each. */
const DEBOUNCE_MS = 200;

/** @param {TopicNode} node @param {AbortSignal} signal */
export function createDetailPane({ path, topicIndex, topicCount }, signal) {
  const isTopic = topicIndex !== undefined;
  const filter = isTopic ? path : `${path}/#`;
  const title = createElement("h2", { className: "code" }, filter);
  const heading = createDiv("heading", title, createDesignerLink({ subscribe: filter }, "Make a route", "button"));
  if (isTopic) return createDiv("", heading, createMessageView(path, signal));
  const hint = "Select one to see its messages, or make a route that subscribes to all of them.";
  return createDiv("", heading, createEmptyState(formatQuantity(topicCount, "topic"), hint));
}

/** @param {string} topic @param {AbortSignal} signal */
function createMessageView(topic, signal) {
  /** @type {Sample[]} */
  let samples = [];
  let cursor = {};
  const plot = createPlot();
  const latestValue = createSpan("number");
  const signalSelect = createElement("select", { ariaLabel: "Signal to plot" });
  const plotCard = createDiv("card", createDiv("heading", latestValue, signalSelect), plot.element);
  const caption = createSpan("muted", "Waiting for a message");
  const payload = createDiv("");
  plotCard.hidden = true;

  const drawPlot = () => {
    const points = samples
      .map(({ timestampMs, values }) => ({ timestampMs, value: values.get(signalSelect.value) ?? Number.NaN }))
      .filter((point) => Number.isFinite(point.value));
    plot.setPoints(points);
    setText(latestValue, points.length > 0 ? formatMeasurement(points[points.length - 1].value) : "–");
  };
  signalSelect.onchange = drawPlot;

  const pollMessages = async () => {
    const { messages, epoch, receivedCount, lastError } = await callApi("POST", "messages", {
      filters: [topic],
      ...cursor,
    });
    cursor = { epoch, receivedCount };
    const latest = messages.at(-1);
    if (lastError) setText(caption, lastError);
    if (!latest) return;
    samples = [...samples, ...messages.map(extractSample)].slice(-MAX_SAMPLES);
    addSignalOptions(signalSelect, samples[samples.length - 1]);
    plotCard.hidden = signalSelect.length === 0;
    drawPlot();
    setText(caption, joinDetails(formatTime(latest.recvMs), formatBytes(latest.size), latest.error));
    // Replacing the payload would clear a text selection in it.
    if (getSelection()?.isCollapsed || !payload.contains(getSelection()?.anchorNode ?? null)) {
      // The placeholder makes `body` the first key.
      setChildren(payload, createJsonBlock(latest.enveloped ? { body: null, ...latest.message } : latest.message));
    }
  };
  setTimeout(() => startPolling(400, signal, pollMessages, (error) => setText(caption, error.message)), DEBOUNCE_MS);
  const payloadCard = createDiv("card", createDiv("heading", createHeading(3, "Latest message"), caption), payload);
  return createDiv("stack", plotCard, payloadCard);
}

/**
 * Adds the paths in `sample` that `select` does not list yet.
 * @param {HTMLSelectElement} select @param {Sample} sample
 */
function addSignalOptions(select, sample) {
  const existingPaths = new Set([...select.options].map((option) => option.value));
  const newPaths = [...sample.values.keys()].filter((path) => !existingPaths.has(path));
  for (const path of newPaths.slice(0, MAX_SIGNALS - existingPaths.size)) select.add(new Option(path, path));
  if (existingPaths.size === 0) select.value = newPaths.find((path) => /value/i.test(path)) ?? newPaths[0];
}

/**
 * Returns the numeric and Boolean fields of a message. A message with quality BAD gives none, because its value
 * would distort the plot's scale.
 * @param {Json} received @returns {Sample}
 */
function extractSample({ message, enveloped, recvMs }) {
  const body = enveloped ? message.body : message;
  const fields = body?.samples?.[0]?.quality === "BAD" ? [] : flattenJson(body, "body").slice(0, MAX_SCANNED_FIELDS);
  const numericFields = fields.filter(([, value]) => typeof value === "number" || typeof value === "boolean");
  const values = new Map(numericFields.slice(0, MAX_SIGNALS).map(([path, value]) => [path, Number(value)]));
  return { timestampMs: recvMs, values };
}
