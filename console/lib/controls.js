// The state badge of a route or stream, and the buttons that send it commands.

import { callApi } from "./api.js";
import { createDiv, createIconButton, createSpan, showToast } from "./dom.js";
import { formatQuantity } from "./format.js";
import { statusStore, updateStateBadge } from "./status.js";

/** @import { Json } from "./json.js" */
/** @typedef {{route?: string, stream?: string}} CommandScope */

/** @param {string} command @param {CommandScope} scope */
export async function sendCommand(command, scope) {
  const result = await callApi("POST", "command", { verb: command, ...scope });
  await statusStore.fetchStatus();
  return result;
}

/**
 * Starts or stops a route by releasing a config with its `enabled` key changed, so the state persists across restarts.
 * @param {string} routeId @param {boolean} isEnabled
 */
async function setRouteEnabled(routeId, isEnabled) {
  const { config, revision, readOnly } = await callApi("GET", "source");
  const route = config.component?.instances?.find((/** @type {Json} */ route) => route.id === routeId);
  if (readOnly) throw new Error(`Starting and stopping change the config, and ${readOnly}.`);
  if (!route) throw new Error(`${routeId} is not a route in the config file; edit the item that generates it.`);
  if (isEnabled && route.enabled !== false) {
    throw new Error(`${routeId} is idle because its selector does not match the tags.`);
  }
  route.enabled = isEnabled ? undefined : false;
  await callApi("POST", "release", { config, revision, note: `${isEnabled ? "Started" : "Stopped"} ${routeId}` });
  await sendCommand("resume", { route: routeId });
  statusStore.dispatchEvent(new Event("release"));
}

/** @param {CommandScope} scope */
export function createControls(scope) {
  const { route, stream } = scope;
  const name = route ?? stream ?? "";
  const pauseButton = createIconButton("pause", `Pause ${name}`, async () => {
    await sendCommand("pause", scope);
    showToast(`${name} ${route ? "skips incoming messages" : "buffers its records"} until it is resumed.`);
  });
  const resumeButton = createIconButton("play", `Resume ${name}`, () => sendCommand("resume", scope));
  const startButton = createIconButton("play", `Start ${name}`, () => setRouteEnabled(name, true));
  const stopButton = createIconButton("stop", `Stop ${name}`, () => setRouteEnabled(name, false));
  const flushButton = createIconButton("flush", `Flush ${name}`, async () => {
    const { flushed } = await sendCommand("flush", scope);
    showToast(`Closing the open windows produced ${formatQuantity(flushed, "message")}.`);
  });
  const badge = createSpan("pill");
  const buttons = createDiv("actions", pauseButton, resumeButton, startButton, stopButton, flushButton);

  /** @param {Json} stats */
  const updateState = (stats) => {
    const focusedButton = buttons.querySelector(":focus");
    updateStateBadge(badge, stats);
    pauseButton.hidden = stats.paused || stats.idle;
    resumeButton.hidden = !stats.paused || stats.idle;
    startButton.hidden = !stats.idle;
    stopButton.hidden = !route || stats.idle;
    flushButton.hidden = !route || stats.idle;
    if (focusedButton?.matches("[hidden]")) {
      [pauseButton, resumeButton, startButton].find((button) => !button.hidden)?.focus();
    }
  };
  return { badge, buttons, updateState };
}
