// `RoutePreview` runs a route of the draft on captured or pasted messages, and shows the results at one node.

import { callApi, sleep } from "../lib/api.js";
import {
  createButton,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createLazyDetails,
  createParagraph,
  createSpan,
  showDialog,
} from "../lib/dom.js";
import { createJsonBlock, formatCount, formatQuantity } from "../lib/format.js";
import { flattenJson, parseJsonOrText } from "../lib/json.js";
import { draft } from "./draft.js";
import { setSuggestions } from "./inputs.js";
import { ROUTES_PATH } from "./path.js";
import { sendsToRoute } from "./sections.js";

/** @import { Json } from "../lib/json.js" */

/** A capture ends immediately when it has this many messages. */
const MAX_CAPTURED_MESSAGES = 500;
/** After this time, a capture ends as soon as it has a message. */
const MIN_CAPTURE_MS = 2000;
const CAPTURE_TIMEOUT_MS = 15_000;
const MAX_PATH_SUGGESTIONS = 200;
/** The order of the tabs. The first one with messages is the default. */
const DISPOSITIONS = ["failed", "sent", "passed", "diverted", "held", "dropped"];

/** Returns the topic filters of `route` and of all its upstream routes. @param {Json} route @returns {string[]} */
function collectFilters(route) {
  // Iterating over a set also visits the items that are added meanwhile.
  const routes = new Set([route]);
  for (const { id } of routes) {
    for (const candidate of draft.getValue(ROUTES_PATH) ?? []) {
      if (sendsToRoute(candidate, id)) routes.add(candidate);
    }
  }
  const filters = [...routes].flatMap(({ subscribe }) => subscribe ?? []);
  return [...new Set(filters.filter((filter) => filter && typeof filter === "string"))];
}

export class RoutePreview {
  /** The count and examples of each disposition, by stage path. @type {Json} */
  results;
  /** @type {Json[]} */
  #messages = [];
  #statusText = "";
  #latestRunId = 0;
  #pastedText = "";
  #selectedDisposition = "";

  /** @param {() => Json} getRoute @param {() => void} onChange @param {AbortSignal} signal */
  constructor(getRoute, onChange, signal) {
    this.getRoute = getRoute;
    this.onChange = onChange;
    this.signal = signal;
    this.buttons = createDiv(
      "actions",
      createButton("Capture live", () => this.#captureMessages()),
      createButton("Paste", () => this.#showPasteDialog()),
    );
  }

  async runPreview() {
    const runId = ++this.#latestRunId;
    const route = this.getRoute();
    if (this.#messages.length === 0 || !route) return;
    // Removing `enabled` allows a preview of a route that will be released as stopped.
    const config = structuredClone(draft.config);
    for (const instance of config.component?.instances ?? []) delete instance?.enabled;
    const request = { draft: { ...draft.requestBody, config }, route: route.id, messages: this.#messages };
    const { places, ran, error } = await draft.postRequest("preview", request).catch((error) => ({ error }));
    if (runId !== this.#latestRunId) return;
    this.results = places;
    if (error) {
      this.#statusText = error.findings ? "Waiting for the draft's errors to be fixed" : error.message;
    } else {
      const isTruncated = ran < this.#messages.length;
      this.#statusText = isTruncated ? `Only ${formatQuantity(ran, "message")} ran within the time limit` : "";
    }
    setSuggestions("Path", collectFieldPaths(this.results));
    this.onChange();
  }

  /** Returns the content of the preview pane for one node. @param {string} stagePath @param {string} nodeTitle */
  renderResults(stagePath, nodeTitle) {
    const summaries = this.results?.[stagePath];
    const dispositions = DISPOSITIONS.filter((disposition) => summaries?.[disposition]);
    const selected = dispositions.includes(this.#selectedDisposition) ? this.#selectedDisposition : dispositions[0];
    const tabs = dispositions.map((disposition) => {
      const tab = createButton(`${formatCount(summaries[disposition].count)} ${disposition}`, () => {
        this.#selectedDisposition = disposition;
        this.onChange();
      });
      return Object.assign(tab, { id: `disposition-${disposition}`, ariaPressed: String(disposition === selected) });
    });
    const header = createElement(
      "header",
      {},
      createHeading(3, "Preview", this.results && createSpan("muted", ` at ${nodeTitle}`)),
      createDiv("chips", ...tabs),
      createSpan("muted", this.#statusText),
      this.buttons,
    );
    if (selected) return [header, createDiv("body examples", ...summaries[selected].examples.map(createExample))];
    if (this.results) {
      const hint = "An earlier stage held or dropped them all, or no topic matched the route.";
      return [header, createEmptyState("No messages reached this node", hint)];
    }
    const hint = "The real stages run on a copy of some messages. Nothing is published or stored.";
    return [header, this.#messages.length === 0 && createEmptyState("Try the route before you release it", hint)];
  }

  async #captureMessages() {
    const route = this.getRoute();
    const filters = collectFilters(route);
    const { source = "local" } = route;
    if (source !== "local") throw new Error(`Only the local broker can be captured; paste messages from ${source}.`);
    if (filters.length === 0) throw new Error("Give the route a topic to subscribe to first.");
    const startMs = Date.now();
    while (true) {
      const { messages, lastError } = await callApi("POST", "messages", { filters, raw: true });
      const elapsedMs = Date.now() - startMs;
      if (this.signal.aborted) return;
      if (messages.length >= MAX_CAPTURED_MESSAGES || (messages.length > 0 && elapsedMs > MIN_CAPTURE_MS)) {
        return this.#previewMessages(messages);
      }
      if (lastError || elapsedMs > CAPTURE_TIMEOUT_MS) {
        throw new Error(lastError ?? `No message arrived on ${filters.join(" or ")}; paste a message instead.`);
      }
      await sleep(250);
    }
  }

  #showPasteDialog() {
    const [filter = ""] = collectFilters(this.getRoute());
    const exampleTopic = filter.replace(/^\$share\/[^/]+\//, "").replace(/[+#]/g, "x");
    const topicInput = createElement("input", { className: "code", value: exampleTopic });
    const payloadInput = createElement("textarea", {
      className: "code tall",
      value: this.#pastedText,
      spellcheck: false,
      autofocus: true,
    });
    const submitMessages = () => {
      this.#pastedText = payloadInput.value;
      dialog.close();
      return this.#previewMessages(parsePastedMessages(topicInput.value.trim(), payloadInput.value));
    };
    const help =
      "One payload, or one on each line, a second apart. Lines saved by the record command include their topics.";
    const body = createDiv(
      "body stack",
      createElement("label", {}, "Topic", topicInput),
      createElement("label", {}, "Payloads", payloadInput),
      createParagraph("help", help),
    );
    const footer = createElement("footer", {}, createButton("Run the preview", submitMessages, "primary"));
    const dialog = showDialog("Paste messages", body, footer);
  }

  /** @param {Json[]} messages */
  #previewMessages(messages) {
    this.#messages = messages;
    return this.runPreview();
  }
}

/**
 * Converts `text` to capture lines. It holds one JSON value, or one payload or capture line per line.
 * @param {string} defaultTopic @param {string} text
 */
function parsePastedMessages(defaultTopic, text) {
  const payloads = parseJsonOrText(text) === text ? text.split(/\r?\n/).filter((line) => line.trim()) : [text];
  return payloads.map((payload) => {
    const line = parseJsonOrText(payload);
    const isCaptureLine = line?.topic && ["payload", "payloadBase64", "raw"].some((key) => key in line);
    return isCaptureLine ? line : { topic: defaultTopic, payload };
  });
}

/** Returns the body of an envelope, or the whole of any other message. @param {Json} message */
const getBody = (message) => (message?.header && "body" in message ? message.body : message);

/** @param {Json} body */
const moveSamplesFirst = (body) => (body?.samples ? { samples: null, ...body } : body);

/** Returns the field paths in the first passed message of each node. @param {Json} results */
function collectFieldPaths(results) {
  const messages = Object.values(results ?? {}).flatMap((summaries) => summaries.passed?.examples[0].message ?? []);
  const fields = messages.flatMap((message) => flattenJson(message, getBody(message) === message ? "body" : ""));
  return [...new Set(fields.map(([path]) => path.replace(/\[\d+\]/g, "[]")))].sort().slice(0, MAX_PATH_SUGGESTIONS);
}

/** @param {Json} example */
function createExample({ topic, target, error, message }) {
  const summary = createDiv(
    "",
    createSpan("muted code", target ? `${target} → ${topic}` : topic),
    error && createSpan("error-text", error),
    createJsonBlock(moveSamplesFirst(getBody(message)), 0),
  );
  return createLazyDetails(summary, false, () => [createJsonBlock(message)]);
}
