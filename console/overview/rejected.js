// The dialog that lists the rejected messages of a route or stream, each with its error.

import { callApi } from "../lib/api.js";
import { sendCommand } from "../lib/controls.js";
import {
  createButton,
  createDiv,
  createElement,
  createEmptyState,
  createSpan,
  showDialog,
  showToast,
} from "../lib/dom.js";
import { formatCount, formatDateTime, formatQuantity } from "../lib/format.js";

/** @import { CommandScope } from "../lib/controls.js" */
/** @import { Json } from "../lib/json.js" */

/** @param {CommandScope} scope */
export async function showRejectedDialog({ route, stream }) {
  const name = route ?? stream;
  const title = `Rejected by ${name}`;
  /** @type {Json[]} */
  const records = await callApi("POST", "rejected", { name });
  if (records.length === 0) {
    const hint = "A message that fails is stored with its error, or sent to the route's onError.";
    showDialog(title, createEmptyState("No rejected messages", hint));
    return;
  }
  const resubmitAll = async () => {
    const { resubmitted, failedAgain } = await sendCommand("resubmit", { route });
    dialog.close();
    showToast(`Resubmitted ${formatQuantity(resubmitted, "message")}; ${formatCount(failedAgain)} failed again.`);
  };
  const caption = createSpan("muted", `The latest ${formatQuantity(records.length, "message")}, newest first.`);
  const footer = createElement("footer", {}, caption, route && createButton("Resubmit all", resubmitAll, "primary"));
  const dialog = showDialog(title, createDiv("body rejected", ...records.map(createRecordDetails)), footer);
}

/** @param {Json} record */
function createRecordDetails({ error, topic, recvMs, raw, rawEncoding }) {
  const caption = createSpan("muted", `${topic} · ${formatDateTime(recvMs)}`);
  const summary = createElement("summary", {}, createSpan("error-text", String(error)), caption);
  const payload = createElement("pre", { className: "json" }, rawEncoding ? `(base64) ${raw}` : String(raw));
  return createElement("details", {}, summary, payload);
}
