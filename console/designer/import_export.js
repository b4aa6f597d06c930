// Imports a config file into the draft, and downloads the draft as a file.

import { callApi } from "../lib/api.js";
import { createElement, runAction, showToast } from "../lib/dom.js";
import { formatQuantity } from "../lib/format.js";
import { draft } from "./draft.js";
import { importItems } from "./sections.js";

/** @import { SelectHandler } from "./path.js" */

export function downloadDraft() {
  const text = `${JSON.stringify(draft.config, null, 2)}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  createElement("a", { href, download: "config.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
  if (text.includes("***"))
    showToast("The file's secrets are written as ***; restore them before you deploy it.", "error");
}

/** Prompts for a file, imports its items and selects the first. @param {SelectHandler} onSelect */
export function importFile(onSelect) {
  const input = createElement("input", { type: "file", accept: ".json,.jsonc,.yaml,.yml" });
  const importSelectedFile = async () => {
    const [file] = input.files ?? [];
    const bytes = new Uint8Array(await file.arrayBuffer());
    // The first byte of a UTF-16 byte order mark identifies the byte order.
    const encoding = { 255: "utf-16le", 254: "utf-16be" }[bytes[0]] ?? "utf-8";
    const text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
    const paths = importItems(await callApi("POST", "import", { name: file.name, text }));
    if (paths.length === 0) throw new Error(`${file.name} has no routes, streams or models.`);
    showToast(`Imported ${formatQuantity(paths.length, "item")} from ${file.name} into the draft.`, "success");
    onSelect(paths[0]);
  };
  input.onchange = () => runAction(importSelectedFile);
  input.click();
}
