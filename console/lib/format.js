// Formats numbers, times and JSON values for display.

import { createElement, createSpan } from "./dom.js";
import { isObject } from "./json.js";

/** @import { Json } from "./json.js" */

/** JSON after this many tokens is not highlighted, which limits the number of DOM nodes. */
const MAX_HIGHLIGHTED_TOKENS = 4000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;
const INTEGER_FORMAT = new Intl.NumberFormat("en");
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MEASUREMENT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

/** @param {number} count */
export const formatCount = (count) =>
  count < 1e5 ? INTEGER_FORMAT.format(Math.round(count)) : COMPACT_FORMAT.format(count);

/** @param {number} rate */
export const formatRate = (rate) => (rate > 0 && rate < 9.95 ? rate.toFixed(1) : formatCount(rate));

/** @param {number} value */
export const formatMeasurement = (value) => MEASUREMENT_FORMAT.format(value);

/** Returns `count` followed by `noun` in the singular or plural. @param {number} count @param {string} noun */
export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} byteCount */
export function formatBytes(byteCount) {
  const exponent = Math.min(4, Math.floor(Math.log2(byteCount || 1) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][exponent];
  return `${(byteCount / 1024 ** exponent).toFixed(exponent === 0 ? 0 : 1)} ${unit}`;
}

/** @param {number} durationMs */
export function formatDuration(durationMs) {
  const seconds = Math.round(durationMs / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} timestampMs */
export const formatTime = (timestampMs) => new Date(timestampMs).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {number} timestampMs */
export function formatDateTime(timestampMs) {
  return `${new Date(timestampMs).toLocaleDateString([], { dateStyle: "medium" })}, ${formatTime(timestampMs)}`;
}

/** Joins the truthy items of `details` into one line. @param {...unknown} details */
export const joinDetails = (...details) => details.filter(Boolean).join(" · ");

/** Formats `value` on one line, without JSON's quotes and brackets. @param {Json} value @returns {string} */
export function formatInline(value) {
  if (Array.isArray(value)) return value.map(formatInline).join(", ");
  if (!isObject(value)) return String(value);
  return joinDetails(...Object.entries(value).map(([key, member]) => `${key} ${formatInline(member)}`));
}

/** Creates a `pre` element with `value` as syntax-highlighted JSON. @param {Json} value */
export function createJsonBlock(value, indent = 2) {
  // The pattern has one capture group, so the segments at odd indexes are tokens.
  const segments = JSON.stringify(value, null, indent).split(JSON_TOKEN);
  const highlighted = segments
    .slice(0, MAX_HIGHLIGHTED_TOKENS)
    .map((segment, index) => (index % 2 ? createSpan(getTokenClass(segment), segment) : segment));
  return createElement("pre", { className: "json" }, ...highlighted, segments.slice(MAX_HIGHLIGHTED_TOKENS).join(""));
}

/** @param {string} token */
function getTokenClass(token) {
  if (token.endsWith(":")) return "key";
  return token.startsWith('"') ? "string" : "number";
}
