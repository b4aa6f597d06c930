// The browser view: the topics on the local broker, each with its latest value.

import { callApi, startPolling } from "../lib/api.js";
import { createDiv, createElement, createEmptyState, createSpan, setChildren, setText } from "../lib/dom.js";
import { formatQuantity, joinDetails } from "../lib/format.js";
import { createDetailPane } from "./detail.js";
import { TopicTree } from "./tree.js";
import { TreeView } from "./tree_view.js";

/** @param {AbortSignal} signal */
export async function createView(signal) {
  let tree = new TopicTree();
  /** @type {{filter: string, epoch?: number}} */
  let subscription = { filter: "#" };
  let detailController = new AbortController();

  const detailHint = "Its latest message appears here, with a live plot of any number in it.";
  const detailPane = createDiv("detail", createEmptyState("Select a topic", detailHint));
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Search topics",
    ariaLabel: "Search topics",
  });
  const filterInput = createElement("input", { value: "#", className: "code", spellcheck: false });
  const statusText = createSpan("");
  const emptyState = createEmptyState("Listening", "Topics appear here as messages arrive on the local broker.");
  const updateRows = () => treeView.setRows(tree.listRows(searchInput.value));
  const treeView = new TreeView((node) => {
    updateRows();
    detailController.abort();
    detailController = new AbortController();
    setChildren(detailPane, createDetailPane(node, AbortSignal.any([signal, detailController.signal])));
  });
  searchInput.oninput = updateRows;
  filterInput.onchange = () => {
    subscription = { filter: filterInput.value.trim() || "#" };
  };

  const pollTopics = async () => {
    const polledSubscription = subscription;
    const visibleTopics = treeView
      .getVisibleRows()
      .map((row) => row.node)
      .filter((node) => node.topicIndex !== undefined);
    const query = { ...subscription, known: tree.topics.length, shown: visibleTopics.map((node) => node.topicIndex) };
    const { epoch, names, latest, total, sampling, full, lastError } = await callApi("POST", "topics", query);
    // The filter changed during the request, so the response is stale.
    if (polledSubscription !== subscription) return true;
    const isNewSubscription = epoch !== subscription.epoch;
    if (isNewSubscription) {
      tree = new TopicTree();
      subscription.epoch = epoch;
    }
    for (const [index, summary] of latest.entries()) treeView.summaries.set(visibleTopics[index], summary);
    for (const name of names) tree.addTopic(name);
    if (isNewSubscription || names.length > 0) updateRows();
    else treeView.renderRows();

    const warnings = [sampling && "sampling a busy bus", full && "topic limit reached; narrow the filter", lastError];
    setText(statusText, joinDetails(formatQuantity(total, "topic"), ...warnings));
    statusText.className = lastError ? "error-text" : "muted";
    emptyState.hidden = total > 0;
    return tree.topics.length < total;
  };
  startPolling(500, signal, pollTopics, (error) => {
    setText(statusText, error.message);
    statusText.className = "error-text";
  });

  const filterLabel = createElement("label", { className: "inline" }, "Listen to", filterInput);
  const filterBar = createDiv("filter-bar", searchInput, filterLabel);
  const topicPane = createDiv(
    "topics",
    filterBar,
    emptyState,
    treeView.element,
    createElement("footer", {}, statusText),
  );
  return createDiv("browser", topicPane, detailPane);
}
