// Returns the free variables of `source`, except the built-in globals that are not in `declared`.
// Each identifier is classified by replacing it with another and checking whether the code still parses.
const isValidSyntax = (code) => {
  try {
    return Boolean(new Function(`"use strict";${code}`));
  } catch {
    return false;
  }
};
const code = isValidSyntax(`(${source}\n)`) ? `(${source}\n)` : source;
const referenced = new Set();
const bound = new Set();
for (const { 0: word, index } of code.matchAll(/(?<![\p{ID_Continue}$\\])[\p{ID_Start}_$][\p{ID_Continue}$]*/gu)) {
  const canReplaceWith = (replacement) =>
    isValidSyntax(code.slice(0, index) + replacement + code.slice(index + word.length));
  // A reserved word such as `enum` is valid only in a string, a comment or a property name.
  if (canReplaceWith("enum") || !canReplaceWith("$other")) continue;
  if (word !== "eval" && !isValidSyntax(`let ${word}`)) continue;
  // Strict mode allows `arguments` to be read, but not to be declared or assigned.
  if (canReplaceWith("arguments")) referenced.add(word);
  else bound.add(word);
}
const isBuiltIn = (word) => word in globalThis && !["eval", "Function", "globalThis"].includes(word);
[...referenced].filter((word) => declared.includes(word) || !(bound.has(word) || isBuiltIn(word)));
