// Restricts the global environment of user scripts, and returns the functions that js.rs calls.
(reportOutOfMemory, checkCall) => {
  "use strict";

  // This hook runs whenever an error is created, so a script cannot hide an out-of-memory error by
  // catching it. It sets the error's `stack` to the line number in the script.
  Error.prepareStackTrace = (error, frames) => {
    if (error instanceof InternalError && error.message === "out of memory") reportOutOfMemory();
    return frames.find((frame) => frame.getFileName() === "<input>")?.getLineNumber();
  };
  for (const setting of ["prepareStackTrace", "stackTraceLimit"]) delete Error[setting];
  for (const name of ["queueMicrotask", "SharedArrayBuffer", "Atomics"]) delete globalThis[name];

  // The engine checks the limits only every 10,000 calls and jumps, and most built-in methods are one
  // call however long they take. So each method whose cost depends on its input first passes its
  // worst-case number of steps to checkCall. Regular expressions check the limits themselves.
  const { apply } = Reflect;
  const guardMethods = (owner, names, estimateSteps) => {
    for (const name of names) {
      const original = owner[name];
      owner[name] = {
        [name](...args) {
          checkCall(estimateSteps(this, args[0]));
          return apply(original, this, args);
        },
      }[name];
    }
  };
  const listMethods = (owner, excluded) =>
    Object.entries(Object.getOwnPropertyDescriptors(owner))
      .filter(([name, { value }]) => typeof value === "function" && !excluded.includes(name))
      .map(([name]) => name);

  const cheapMethods = [
    ...["constructor", "valueOf", "toString", "at", "charAt", "charCodeAt", "codePointAt", "startsWith", "endsWith"],
    ...["push", "pop", "keys", "values", "entries", "subarray"],
  ];
  const searchMethods = ["indexOf", "lastIndexOf", "includes", "split", "replace", "replaceAll"];
  const sortMethods = ["sort", "toSorted"];
  const typedArrayPrototype = Object.getPrototypeOf(Uint8Array.prototype);
  const STEPS_PER_ELEMENT = 64;
  // The memory limit bounds a linear call, so it needs only the clock check.
  const estimateLinear = () => 0;
  const estimateSearch = (text, needle) => text?.length * needle?.length;
  // A sparse array can have a length of billions without using memory.
  const estimateElements = (array) => array?.length * STEPS_PER_ELEMENT;
  const estimateConcat = (array, other) =>
    Math.max(array?.length, Array.isArray(other) && other.length) * STEPS_PER_ELEMENT;
  for (const [owner, names, estimateSteps] of [
    [String.prototype, searchMethods, estimateSearch],
    [String.prototype, listMethods(String.prototype, [...cheapMethods, ...searchMethods]), estimateLinear],
    [Array.prototype, listMethods(Array.prototype, [...cheapMethods, "concat"]), estimateElements],
    [Array.prototype, ["concat"], estimateConcat],
    [typedArrayPrototype, sortMethods, estimateElements],
    [typedArrayPrototype, listMethods(typedArrayPrototype, [...cheapMethods, ...sortMethods]), estimateLinear],
    [Array, ["from"], estimateLinear],
    [Object, ["keys", "values", "entries", "assign", "fromEntries"], estimateLinear],
    [JSON, ["parse", "stringify"], estimateLinear],
  ]) {
    guardMethods(owner, names, estimateSteps);
  }

  // All scripts share the built-in objects, so those are frozen to keep state from leaking between runs.
  const frozen = new Set();
  const freezeDeep = (object) => {
    if (Object(object) !== object || frozen.has(object)) return;
    Object.freeze(object);
    frozen.add(object);
    freezeDeep(Object.getPrototypeOf(object));
    for (const key of Reflect.ownKeys(object)) {
      const { value, get, set } = Object.getOwnPropertyDescriptor(object, key);
      [value, get, set].forEach(freezeDeep);
    }
  };
  const iterators = [[].values(), ""[Symbol.iterator](), new Map().keys(), new Set().keys(), "".matchAll(/./g)];
  const helpers = [[].values().map(String), Iterator.from({ next() {} })];
  freezeDeep([globalThis, iterators, helpers, function* () {}, async function () {}, async function* () {}]);
  frozen.clear();

  const isValidSyntax = (code) => {
    try {
      return Boolean(new Function(`"use strict";${code}`));
    } catch {
      return false;
    }
  };

  // Returns the offset of the last statement if it is an expression. Each candidate offset is checked
  // with the engine's parser.
  const findLastExpression = (source) => {
    const separators = [...source.matchAll(/(?:^|[;}\n])\s*(?=[^\s;])(?!\/[/*])/g)];
    const starts = separators.map((match) => match.index + match[0].length);
    return starts.slice(-1000).findLast((start) => {
      const before = source.slice(0, start);
      const rest = source.slice(start);
      const isInComment = () => isValidSyntax(`${before}@`);
      const continuesPreviousLine = () => /^[-+/([`]/.test(rest) && isValidSyntax(`${before}*1`);
      const isExpression = isValidSyntax(`if (0) return ${rest}\nelse;`);
      return isExpression && isValidSyntax(before) && !isInComment() && !continuesPreviousLine();
    });
  };

  // A top-level `return` is a syntax error in eval, which is raised before `throw 0` runs.
  const hasNoReturn = (source) => {
    try {
      (0, eval)(`"use strict"; throw 0; ${source}`);
    } catch (thrown) {
      return thrown === 0;
    }
  };

  // Returns the source of a function with the parameters `names` that returns the script's result.
  const generateCode = (names, source) => {
    const start = findLastExpression(source);
    let code = source;
    if (start !== undefined) code = `${source.slice(0, start)};return ${source.slice(start)}`;
    // Only eval yields the value of an `if` or a `switch`. It is slower, because it parses on each run.
    else if (hasNoReturn(source)) code = `return eval(${JSON.stringify(source)})`;
    return `"use strict"; (${names}) => {{${code}\n}}`;
  };

  const loadFunction = (code) => (0, eval)(code);

  // The host API stores an integral float as an integer, but the result of float arithmetic stays a float.
  const asFloat = (integer) => integer + 0.5 - 0.5;

  return { generateCode, loadFunction, asFloat };
};
