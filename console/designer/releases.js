// The dialogs that validate the draft, release it, and list past releases.

import { callApi } from "../lib/api.js";
import {
  createButton,
  createDiv,
  createElement,
  createEmptyState,
  createHeading,
  createParagraph,
  createSpan,
  runAction,
  setChildren,
  showDialog,
  showToast,
} from "../lib/dom.js";
import { formatDateTime, formatInline, formatQuantity } from "../lib/format.js";
import { statusStore } from "../lib/status.js";
import { draft } from "./draft.js";
import { downloadDraft } from "./import_export.js";
import { getItemLabel } from "./sections.js";

/** @import { Json } from "../lib/json.js" */
/** @import { SelectHandler } from "./path.js" */

const MAX_DIFF_ITEMS = 100;
const MAX_DIFF_LINES = 500;

/** @param {{part: string, name: Json, lines: string[]}[]} changes @param {string} emptyText */
function createDiff(changes, emptyText) {
  const items = changes.slice(0, MAX_DIFF_ITEMS).map(({ part, name, lines }) => {
    const title = createHeading(3, createSpan("muted", `${getItemLabel(part)} `), formatInline(name));
    const visibleLines = lines.length > MAX_DIFF_LINES ? [...lines.slice(0, MAX_DIFF_LINES), "  ⋯"] : lines;
    return createDiv("diff", title, createElement("pre", { tabIndex: 0 }, ...visibleLines.map(createDiffLine)));
  });
  const omittedCount = changes.length - items.length;
  const note =
    changes.length === 0 ? emptyText : omittedCount > 0 && `And ${formatQuantity(omittedCount, "more item")}.`;
  return createDiv("stack", ...items, note && createParagraph("muted", note));
}

/** @param {string} line */
function createDiffLine(line) {
  if (line.startsWith("+")) return createElement("ins", {}, line);
  return createElement(line.startsWith("-") ? "del" : "span", {}, line);
}

/**
 * Creates a button for each finding, which closes the enclosing dialog and selects the finding's item.
 * @param {Json[]} findings @param {SelectHandler} onSelect
 */
function createFindingList(findings, onSelect) {
  const buttons = findings.map(({ severity, subject, path, message }) => {
    const title = createElement("strong", {}, subject ?? path.join("."));
    const button = createElement("button", { className: `finding ${severity}` }, title, message);
    button.onclick = () => {
      button.closest("dialog")?.close();
      onSelect(path);
    };
    return button;
  });
  return createDiv("stack", ...buttons);
}

/** @param {Json} validation @param {SelectHandler} onSelect */
function showFindingsDialog({ valid, findings }, onSelect) {
  const title = valid ? "Valid, with warnings" : "The draft has errors";
  showDialog(title, createDiv("body", createFindingList(findings, onSelect)));
}

/** Validates the draft and shows the result. @param {SelectHandler} onSelect */
export async function showValidationResult(onSelect) {
  const validation = await draft.validateConfig();
  if (validation.findings.length === 0) showToast("The draft is valid.", "success");
  else showFindingsDialog(validation, onSelect);
}

/**
 * Validates the draft, and shows its errors or asks the user to confirm its changes.
 * @param {SelectHandler} onSelect
 */
export async function showReleaseDialog(onSelect) {
  const validation = await draft.validateConfig();
  if (!validation.valid) {
    showFindingsDialog(validation, onSelect);
    return;
  }
  const { name, readOnly } = draft.source;
  const noteInput = createElement("input", {
    placeholder: "What changed, and why",
    ariaLabel: "Note",
    maxLength: 200,
    autofocus: true,
  });
  const releaseDraft = async () => {
    await draft.releaseChanges(noteInput.value.trim()).finally(() => dialog.close());
    showToast("Released. The new config is running.", "success");
    await statusStore.fetchStatus();
  };
  const yamlWarning = /\.ya?ml$/i.test(name) ? " Comments inside the changed items are lost." : "";
  const explanation = readOnly
    ? `It cannot be released from here: ${readOnly}.`
    : `This replaces ${name} and reloads it.${yamlWarning}`;
  const actions = readOnly
    ? [createButton("Download", downloadDraft, "primary")]
    : [noteInput, createButton("Release now", releaseDraft, "primary")];
  const body = createDiv(
    "body stack",
    createParagraph("muted", explanation),
    createFindingList(validation.findings, onSelect),
    createDiff(validation.diff, "Only redacted values change."),
  );
  const dialog = showDialog("Release the draft", body, createElement("footer", {}, ...actions));
}

export async function showHistoryDialog() {
  /** @type {Json[]} */
  const releases = await callApi("GET", "releases");
  if (releases.length === 0) {
    const hint = "Each release is listed here with its changes, so that you can roll back.";
    showDialog("Releases", createEmptyState("No releases yet", hint));
    return;
  }
  await draft.loadSource();
  const detailPane = createDiv("stack");
  /** @param {number} selectedIndex */
  const showRelease = async (selectedIndex) => {
    const { number, current } = releases[selectedIndex];
    const request = { number, revision: draft.source.revision };
    const { changed, rollback } = await draft.postRequest("compare", request);
    const rollBackRelease = async () => {
      await draft.postRequest("rollback", request).finally(() => dialog.close());
      await draft.loadSource();
      showToast(`Rolled back to release ${number}.`, "success");
    };
    const rollbackButton =
      !current && !draft.source.readOnly && createButton("Roll back to this", rollBackRelease, "primary");
    setChildren(
      detailPane,
      createDiv("heading", createHeading(3, `Release ${number}`), rollbackButton),
      !current && createHeading(4, "What rolling back changes now"),
      !current && createDiff(rollback, "Nothing."),
      createHeading(4, "What it changed"),
      createDiff(changed, "Nothing that is shown here."),
    );
    for (const [index, button] of buttons.entries()) button.ariaCurrent = index === selectedIndex ? "true" : null;
  };
  const buttons = releases.map(({ number, note, current, atMs }, index) => {
    const title = createElement("strong", {}, `${number}. ${note || "No note"}`);
    return createElement(
      "button",
      { onclick: () => runAction(() => showRelease(index)) },
      createDiv("heading", title, current && createSpan("pill success", "Current")),
      createSpan("muted", formatDateTime(atMs)),
    );
  });
  const dialog = showDialog("Releases", createDiv("history", createDiv("release-list", ...buttons), detailPane));
  await showRelease(0);
}
