// The graph, and the part of it that shows for a given set of open groups.

function buildGraph(nodes) {
  const root = { kind: "group", label: "", parent: null, open: true };
  for (const node of [root, ...nodes]) Object.assign(node, { children: [], previous: [] });
  nodes.forEach((node, id) => {
    Object.assign(node, { id, parent: nodes[node.parent] ?? root, next: node.next.map((other) => nodes[other]) });
    for (const other of node.next) other.previous.push(node);
  });
  for (const node of nodes) {
    // Weights and inputs belong to no group. Weights are drawn beside their first reader, inputs before the model.
    if (node.kind === "tensor" && node.parent === root && node.next.length && !node.previous.length) {
      const reader = node.next.reduce((first, other) => (other.start < first.start ? other : first));
      node.parent = reader.parent;
      while (node.name?.startsWith("input ") && node.parent.path !== undefined) node.parent = node.parent.parent;
    }
  }
  for (const node of nodes) node.parent.children.push(node);
  summarise(root, 0, root);
  for (const tensor of nodes.filter((node) => node.kind === "tensor")) noteOutput(tensor);
  return { root, nodes };
}

// A pass is a top-level group such as [forward]. Each is a row of its own.
function summarise(node, depth, pass) {
  if (depth === 1 && node.kind === "group" && /^\[.*\]$/.test(node.label)) pass = node;
  Object.assign(node, { depth, pass, operators: +(node.kind === "operator"), collectives: +(node.kind === "collective") });
  for (const child of node.children) {
    summarise(child, depth + 1, pass);
    node.operators += child.operators;
    node.collectives += child.collectives;
  }
}

// A closed group that does not say what it returned shows the shape of the last tensor that it hands on.
function noteOutput(tensor) {
  if (!tensor.previous.length) return;
  const readers = tensor.next.filter((reader) => reader.pass === tensor.pass);
  for (let group = tensor.parent; group.parent; group = group.parent) {
    const leaves = tensor.name === "output" || readers.some((reader) => !isInside(reader, group));
    if (leaves && !(group.output?.start > tensor.start)) group.output = tensor;
  }
}

function isInside(node, group) {
  while (node.depth > group.depth) node = node.parent;
  return node === group;
}

// Open only the wrappers, those groups that hold most of their pass, so that the layers show as boxes.
function collapse(graph) {
  for (const node of graph.nodes) {
    const isWrapper = node.operators > 0.7 * node.pass.operators && node.children.some((child) => child.kind === "group");
    node.open = node.kind === "group" && (node === node.pass || node.depth === 1 || isWrapper || isWholeModel(node));
  }
}

function isWholeModel(group) {
  return group.depth === 2 && !group.parent.children.some((other) => other !== group && other.kind === "group");
}

// Sets `shown` on each node to the box that stands for it, and returns the edges between boxes.
function project(graph, smallestBytes) {
  const isHidden = (node) => node.kind === "tensor" && (node.size ?? Number.MAX_VALUE) < smallestBytes;
  (function visit(group, cover) {
    for (const node of group.children) {
      node.shown = cover ?? (isHidden(node) ? null : node);
      visit(node, cover ?? (node.open ? null : node));
    }
  })(graph.root, null);

  const edges = new Map();
  for (const node of graph.nodes) {
    const from = node.shown;
    if (!from) continue;
    for (const { shown: to } of node.next.flatMap((other) => (other.shown ? [other] : other.next))) {
      if (!to || isInside(from, to) || isInside(to, from)) continue;
      const saved = from.pass !== to.pass && from.pass !== graph.root && to.pass !== graph.root;
      edges.set(`${from.id} ${to.id}`, { from, to, saved });
    }
  }
  return [...edges.values()];
}

function isAlive(tensor, time) {
  return tensor.start <= time && (tensor.end < 0 || time < tensor.end);
}
