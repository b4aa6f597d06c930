// `TopicTree` arranges topics by level, and lists the rows that `TreeView` displays.

/**
 * @typedef {object} TopicNode
 * @property {string} level
 * @property {string} path
 * @property {string} sortKey The level with zero-padded numbers, so that `line-2` sorts before `line-10`.
 * @property {number} topicCount The number of topics in this subtree.
 * @property {Map<string, TopicNode>} [childrenByLevel]
 * @property {TopicNode[]} children
 * @property {boolean} [needsSorting]
 * @property {boolean} [isExpanded]
 * @property {number} [topicIndex] The index in the processor's topic list. It is unset if `path` is only a prefix.
 */
/** @typedef {{node: TopicNode, label: string, depth: number}} TreeRow */

/** A node is initially expanded if it is within both of these limits. */
const MAX_AUTO_EXPAND_DEPTH = 2;
const MAX_AUTO_EXPAND_CHILDREN = 24;

export class TopicTree {
  /** The nodes that are topics, by `topicIndex`. @type {TopicNode[]} */
  topics = [];
  /** @type {TopicNode} */
  #root = { level: "", path: "", sortKey: "", topicCount: 0, children: [] };

  /** @param {string} topic */
  addTopic(topic) {
    let node = this.#root;
    let pathLength = -1;
    for (const level of topic.split("/")) {
      pathLength += level.length + 1;
      node.childrenByLevel ??= new Map();
      let child = node.childrenByLevel.get(level);
      if (!child) {
        const sortKey = level.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
        child = { level, path: topic.slice(0, pathLength), sortKey, topicCount: 0, children: [] };
        node.childrenByLevel.set(level, child);
        node.children.push(child);
        node.needsSorting = true;
      }
      node = child;
      node.topicCount++;
    }
    node.topicIndex = this.topics.length;
    this.topics.push(node);
  }

  /**
   * Returns the rows of the expanded tree, or a flat list of the topics that contain every word of `searchText`.
   * @param {string} searchText @returns {TreeRow[]}
   */
  listRows(searchText) {
    const words = searchText.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length > 0) {
      const matches = this.topics.filter(({ path }) => words.every((word) => path.toLowerCase().includes(word)));
      return matches.map((node) => ({ node, label: node.path, depth: 0 }));
    }
    /** @type {TreeRow[]} */
    const rows = [];
    appendRows(this.#root, 0, rows);
    return rows;
  }
}

/** @param {TopicNode} parent @param {number} depth @param {TreeRow[]} rows */
function appendRows(parent, depth, rows) {
  if (parent.needsSorting) parent.children.sort((a, b) => (a.sortKey < b.sortKey ? -1 : 1));
  parent.needsSorting = false;
  for (let node of parent.children) {
    // A chain of levels with one child each is merged into one row.
    let label = node.level || "(empty)";
    while (node.children.length === 1 && node.topicIndex === undefined) {
      node = node.children[0];
      label += `/${node.level}`;
    }
    rows.push({ node, label, depth });
    if (node.children.length > 0) {
      node.isExpanded ??= depth <= MAX_AUTO_EXPAND_DEPTH && node.children.length <= MAX_AUTO_EXPAND_CHILDREN;
    }
    if (node.isExpanded) appendRows(node, depth + 1, rows);
  }
}
