// SVG line charts that scale to the size of their container.

import { createDiv, createSpan, createSvgElement, setText } from "./dom.js";
import { formatMeasurement, formatTime } from "./format.js";

/** @typedef {{timestampMs: number, value: number}} DataPoint */

const Y_INTERVAL_COUNT = 4;
const X_INTERVAL_COUNT = 2;

function createLineSvg() {
  const area = createSvgElement("path", { class: "area" });
  const line = createSvgElement("path", { class: "line" });
  const attributes = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  /** Both coordinates range from 0 to 1, with the origin at the bottom left. @param {number[][]} points */
  const drawLine = (points) => {
    const path = points.map(([x, y]) => `${(x * 100).toFixed(2)},${(100 - y * 100).toFixed(1)}`).join("L");
    line.setAttribute("d", path && `M${path}`);
    area.setAttribute("d", path && `M${path}V100H${points[0][0] * 100}z`);
  };
  return { svg: createSvgElement("svg", attributes, area, line), drawLine };
}

/** Creates a small chart without axes. Its scale starts at zero, and the latest value is on the right. */
export function createSparkline(variant = "") {
  const { svg, drawLine } = createLineSvg();
  /** @param {number[]} values */
  const setValues = (values) => {
    svg.classList.toggle("all-zero", !values.some(Boolean));
    const scaleMax = Math.max(...values, 1) * 1.25;
    const intervalCount = Math.max(values.length - 1, 1);
    drawLine(values.map((value, index) => [index / intervalCount, value / scaleMax]));
  };
  return { element: createDiv(`chart sparkline ${variant}`, svg), setValues };
}

/** Creates a time series chart with axes, and a tooltip for the point under the pointer. */
export function createPlot() {
  const { svg, drawLine } = createLineSvg();
  const yLabels = Array.from({ length: Y_INTERVAL_COUNT + 1 }, () => createSpan(""));
  const xLabels = Array.from({ length: X_INTERVAL_COUNT + 1 }, () => createSpan(""));
  const tooltip = createDiv("tooltip");
  const plotArea = createDiv("plot-area", svg, tooltip);

  /** @param {DataPoint[]} points */
  const setPoints = (points) => {
    const startMs = points[0]?.timestampMs;
    const rangeMs = (points.at(-1)?.timestampMs ?? 0) - startMs;
    const getX = (/** @type {DataPoint} */ point) => (point.timestampMs - startMs) / (rangeMs || 1);
    const { minimum, step } = computeYScale(points.map((point) => point.value));
    drawLine(points.map((point) => [getX(point), (point.value - minimum) / (Y_INTERVAL_COUNT * step)]));
    for (const [index, label] of yLabels.entries()) {
      setText(label, formatMeasurement(minimum + (Y_INTERVAL_COUNT - index) * step));
    }
    for (const [index, label] of xLabels.entries()) {
      setText(label, points.length > 0 ? formatTime(startMs + (rangeMs * index) / X_INTERVAL_COUNT) : "");
    }
    plotArea.onpointermove = ({ clientX }) => {
      const { left, width } = plotArea.getBoundingClientRect();
      const point = points.find((point) => getX(point) >= (clientX - left) / width);
      setText(tooltip, point ? `${formatMeasurement(point.value)} at ${formatTime(point.timestampMs)}` : "");
    };
  };
  const element = createDiv("chart plot", createDiv("y-axis", ...yLabels), plotArea, createDiv("x-axis", ...xLabels));
  return { element, setPoints };
}

/**
 * Returns the y-axis with the smallest step that covers `values`. The step is 1, 2 or 5 times a power of ten.
 * @param {number[]} values
 */
function computeYScale(values) {
  const min = values.length > 0 ? Math.min(...values) : 0;
  const max = values.length > 0 ? Math.max(...values) : 1;
  const magnitude = 10 ** Math.floor(Math.log10((max - min || Math.abs(max) || 1) / Y_INTERVAL_COUNT));
  const coversValues = (/** @type {number} */ step) => (Math.floor(min / step) + Y_INTERVAL_COUNT) * step >= max;
  const step = [1, 2, 5, 10, 20].map((factor) => factor * magnitude).find(coversValues) ?? magnitude;
  return { minimum: Math.floor(min / step) * step, step };
}
