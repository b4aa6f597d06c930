// `TreeView` displays the rows of a `TopicTree` as a virtualized list: only the visible rows have DOM elements.

import { createDiv, createElement, createSpan, setText } from "../lib/dom.js";
import { formatBytes, formatQuantity } from "../lib/format.js";

/** @import { Json } from "../lib/json.js" */
/** @import { TopicNode, TreeRow } from "./tree.js" */

const ROW_HEIGHT = matchMedia("(pointer: coarse)").matches ? 40 : 30;
/** The number of rows that are rendered above and below the viewport. */
const OVERSCAN_ROWS = 4;

export class TreeView {
  element = createElement("div", { className: "tree-view", role: "tree", ariaLabel: "Topics", tabIndex: 0 });
  /** The latest payload summary of each topic that has been visible. @type {WeakMap<TopicNode, Json>} */
  summaries = new WeakMap();
  #container = createDiv("");
  /** @type {TreeRow[]} */
  #rows = [];
  /** @type {TopicNode | undefined} */
  #selectedNode;
  #firstVisibleIndex = 0;

  /** @param {(node: TopicNode) => void} onActivate Called after a node is clicked, expanded or collapsed. */
  constructor(onActivate) {
    this.onActivate = onActivate;
    this.element.append(this.#container);
    this.element.onscroll = () => this.renderRows();
    this.element.onkeydown = (event) => this.#handleKey(event);
    new ResizeObserver(() => this.renderRows()).observe(this.element);
  }

  /** @param {TreeRow[]} rows */
  setRows(rows) {
    this.#rows = rows;
    this.#container.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.renderRows();
  }

  getVisibleRows() {
    const rowCount = Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 2 * OVERSCAN_ROWS;
    return this.#rows.slice(this.#firstVisibleIndex, this.#firstVisibleIndex + rowCount);
  }

  renderRows() {
    this.#firstVisibleIndex = Math.max(0, Math.floor(this.element.scrollTop / ROW_HEIGHT) - OVERSCAN_ROWS);
    const rows = this.getVisibleRows();
    const { children } = this.#container;
    while (children.length < rows.length) this.#container.append(this.#createRowElement(children.length));
    this.element.removeAttribute("aria-activedescendant");
    for (const [offset, element] of /** @type {HTMLElement[]} */ ([...children]).entries()) {
      element.hidden = offset >= rows.length;
      if (!element.hidden) this.#updateRowElement(element, rows[offset], this.#firstVisibleIndex + offset);
    }
  }

  /** @param {number} offset The element's position among the visible rows. */
  #createRowElement(offset) {
    const onclick = () => this.#activateNode(this.#rows[this.#firstVisibleIndex + offset].node);
    const properties = { id: `row-${offset}`, role: "treeitem", onclick };
    const element = createElement("div", properties, createSpan("label"), createSpan("value"));
    element.style.height = `${ROW_HEIGHT}px`;
    return element;
  }

  /** @param {HTMLElement} element @param {TreeRow} row @param {number} rowIndex */
  #updateRowElement(element, { node, label, depth }, rowIndex) {
    element.style.top = `${rowIndex * ROW_HEIGHT}px`;
    element.style.paddingLeft = `${10 + Math.min(depth, 12) * 16}px`;
    element.ariaLevel = String(depth + 1);
    element.ariaExpanded = node.children.length > 0 ? String(Boolean(node.isExpanded)) : null;
    element.ariaSelected = String(node === this.#selectedNode);
    if (node === this.#selectedNode) this.element.setAttribute("aria-activedescendant", element.id);

    const [labelCell, valueCell] = element.children;
    setText(labelCell, label);
    if (node.topicIndex === undefined) {
      setText(valueCell, formatQuantity(node.topicCount, "topic"));
      valueCell.className = "topic-count";
    } else {
      const summary = this.summaries.get(node);
      setText(valueCell, summary ? formatSummary(summary) : "");
      valueCell.className = summary?.quality && summary.quality !== "GOOD" ? "value error-text" : "value";
    }
  }

  /** @param {TopicNode} node */
  #activateNode(node, isExpanded = !node.isExpanded) {
    this.#selectedNode = node;
    if (node.children.length > 0) node.isExpanded = isExpanded;
    this.onActivate(node);
  }

  /** @param {KeyboardEvent} event */
  #handleKey(event) {
    const { key } = event;
    const selectedIndex = this.#rows.findIndex((row) => row.node === this.#selectedNode);
    const node = this.#rows[selectedIndex]?.node;
    if (node && (key === "Enter" || key === " ")) {
      this.#activateNode(node);
    } else if (node && (key === "ArrowRight" || (key === "ArrowLeft" && node.isExpanded))) {
      this.#activateNode(node, key === "ArrowRight");
    } else {
      const targetIndex = this.#getTargetIndex(key, selectedIndex);
      if (targetIndex === undefined || this.#rows.length === 0) return;
      this.#selectRow(Math.max(0, Math.min(targetIndex, this.#rows.length - 1)));
    }
    event.preventDefault();
  }

  /** Returns the unclamped row index that `key` moves the selection to. @param {string} key @param {number} index */
  #getTargetIndex(key, index) {
    const rows = this.#rows;
    if (key === "ArrowLeft") {
      return rows.findLastIndex((row, rowIndex) => rowIndex < index && row.depth < rows[index].depth);
    }
    const pageSize = Math.floor(this.element.clientHeight / ROW_HEIGHT);
    return {
      ArrowDown: index + 1,
      ArrowUp: index - 1,
      PageDown: index + pageSize,
      PageUp: index - pageSize,
      Home: 0,
      End: Infinity,
    }[key];
  }

  /** Selects the row at `index` and scrolls it into view. @param {number} index */
  #selectRow(index) {
    const { scrollTop, clientHeight } = this.element;
    this.#selectedNode = this.#rows[index].node;
    this.element.scrollTop = Math.min(index * ROW_HEIGHT, Math.max(scrollTop, (index + 1) * ROW_HEIGHT - clientHeight));
    this.renderRows();
  }
}

/** @param {Json} summary */
function formatSummary({ value, unit, size }) {
  return value === undefined ? formatBytes(size) : `${value} ${unit}`;
}
