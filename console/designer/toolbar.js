// The designer's toolbar and keyboard shortcuts, which act on the whole draft.

import { createButton, createDiv, createIconButton, createSpan, runAction, showToast } from "../lib/dom.js";
import { formatQuantity } from "../lib/format.js";
import { draft } from "./draft.js";
import { downloadDraft, importFile } from "./import_export.js";
import { showHistoryDialog, showReleaseDialog, showValidationResult } from "./releases.js";

/** @import { SelectHandler } from "./path.js" */

async function saveDraft() {
  await draft.saveChanges();
  showToast("The draft is saved on the gateway.");
}

/** @param {KeyboardEvent} event */
export function handleShortcut(event) {
  if (!event.ctrlKey && !event.metaKey) return;
  const isTyping = /** @type {Element} */ (event.target).matches("input, textarea");
  if (event.key === "s") {
    event.preventDefault();
    runAction(saveDraft);
  } else if (event.key === "z" && !isTyping) {
    event.preventDefault();
    runAction(() => draft.undoEdit());
  }
}

/** @param {SelectHandler} onSelect */
export function createToolbar(onSelect) {
  const stateText = createSpan("muted");
  const errorButton = createButton("", () => showValidationResult(onSelect), "borderless error-text");
  const undoButton = createIconButton("undo", "Undo", () => draft.undoEdit());
  const discardButton = createButton("Discard", () => draft.discardChanges(), "borderless");
  const saveButton = createButton("Save draft", saveDraft);
  const validateButton = createButton("Validate", () => showValidationResult(onSelect));
  const releaseButton = createButton("Release", () => showReleaseDialog(onSelect), "primary");
  const element = createDiv(
    "toolbar",
    createDiv(
      "actions",
      createButton("Import", () => importFile(onSelect), "borderless"),
      createButton("Export", downloadDraft, "borderless"),
      createButton("Releases", showHistoryDialog, "borderless"),
    ),
    createDiv("actions", stateText, errorButton, undoButton, discardButton, saveButton, validateButton, releaseButton),
  );
  const updateState = () => {
    const errorCount = draft.getFindings([]).filter((finding) => finding.severity === "error").length;
    const { isChanged, isUnsaved } = draft;
    if (isUnsaved) stateText.textContent = "Unsaved changes";
    else stateText.textContent = isChanged ? "Draft saved" : "No changes";
    errorButton.textContent = formatQuantity(errorCount, "error");
    errorButton.hidden = errorCount === 0;
    undoButton.disabled = !draft.canUndo;
    saveButton.disabled = !isUnsaved;
    discardButton.disabled = !isChanged;
    releaseButton.disabled = !isChanged;
  };
  return { element, updateState };
}
