// Boxes, edges and the inspector.

const LINE_HEIGHT = 14;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "600 12px system-ui, sans-serif";

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const formatMicroseconds = (time) => formatSeconds(time / 1e6);
const shorten = (text, most = 34) => (text.length > most ? `…${text.slice(1 - most)}` : text);

function className(group) {
  return group.path === undefined ? group.label : group.label.replace(/_\d+$/, "");
}

// A module's path below its parent's.
function groupName(group) {
  const above = `${group.parent.path}.`;
  return group.path ? (group.path.startsWith(above) ? group.path.slice(above.length) : group.path) : className(group);
}

// Each line of a box, with its style.
function captions(node) {
  if (node.kind === "tensor") {
    const size = node.size == null ? "" : ` · ${formatBytes(node.size)}`;
    const name = node.name ? `${node.name.split(".").slice(node.name.endsWith(".grad") ? -2 : -1).join(".")} ` : "";
    return [[name + (node.shape ?? node.label), "name"], [node.dtype + size, "note"]];
  }
  if (node.kind !== "group") return [[node.label.replace(/^aten::/, ""), "name"], ...(node.name ? [[node.name, "note"]] : [])];
  if (node.open) return [[`▾ ${groupName(node)}${node.path ? ` · ${className(node)}` : ""}`, "name"]];
  const output = node.shape ?? node.output?.shape ?? node.output?.label;
  return [
    [`▸ ${groupName(node)}`, "name"],
    ...(node.path ? [[className(node), "note"]] : []),
    [output ? `→ ${output}` : count(node.operators, "operator"), "note"],
    ...(node.collectives ? [[count(node.collectives, "collective"), "note talks"]] : []),
    ["000.0 MiB alive", "note holds"], // room for what the slider fills in
  ];
}

function measure(node) {
  const lines = captions(node);
  const widths = lines.map(([text, style]) => ruler.measureText(clip(node, text)).width * (style === "name" ? 1 : 0.84));
  return { width: Math.ceil(Math.max(...widths)) + 20, height: lines.length * LINE_HEIGHT + 10 };
}

function clip(node, text) {
  return shorten(text, node.open ? 80 : 34);
}

function drawNode(node) {
  const { width, height, open } = node;
  const rx = node.kind === "tensor" ? 14 : 4;
  const shapes = [element("rect", { class: "frame", width, height, rx })];
  if (open) shapes.push(element("rect", { class: "bar", x: 1, y: 1, width: width - 2, height: SPACE.header - 1, rx: 3 }));
  const lines = captions(node).map(([text, style], line) =>
    element("text", { class: style, x: 10, y: 16 + line * LINE_HEIGHT }, clip(node, text)),
  );
  node.holdsLine = node.kind === "group" && !open ? lines.at(-1) : null;
  node.element = element(
    "g",
    {
      class: `node ${node.kind}${open ? " open" : ""}`,
      transform: `translate(${node.x} ${node.y})`,
      tabindex: 0,
      role: "button",
      "aria-expanded": node.kind === "group" ? String(open) : null,
      "data-id": node.id,
      "data-path": node.path,
    },
    shapes,
    lines,
  );
  return node.element;
}

function drawEdge(edge) {
  const { from, to, points } = edge;
  let d = `M${points[0].x} ${points[0].y}`;
  if (edge.saved && from.y + from.height < to.y) {
    const [x1, y1, x2] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2];
    d = `M${x1} ${y1}C${x1} ${(y1 + to.y) / 2} ${x2} ${(y1 + to.y) / 2} ${x2} ${to.y}`;
  } else {
    for (let i = 2; i < points.length; i += 2) {
      const [a, b, c] = points.slice(i - 1, i + 2), reach = Math.max(b.x - a.x, a.x > b.x ? 120 : 0) / 2;
      d += `C${a.x + reach} ${a.y} ${b.x - reach} ${b.y} ${b.x} ${b.y}${c.x > b.x ? `H${c.x}` : ""}`;
    }
  }
  edge.element = element("path", { class: edge.saved ? "edge saved" : "edge", d });
  return edge.element;
}

function drawGraph(graph, edges) {
  const shown = graph.nodes.filter((node) => node.shown === node);
  const frames = shown.filter((node) => node.open).sort((a, b) => a.depth - b.depth);
  const arrow = element(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" },
    element("path", { d: "M0 0L8 4L0 8z" }),
  );
  const svg = element("svg", { viewBox: `0 0 ${graph.root.width} ${graph.root.height}` }, element("defs", {}, arrow));
  for (const node of frames) svg.append(drawNode(node));
  for (const edge of edges) svg.append(drawEdge(edge));
  for (const node of shown) if (!node.open) svg.append(drawNode(node));
  return svg;
}

function facts(node) {
  const labels = (nodes) => [...new Set(nodes.map((other) => other.label))].slice(0, 8).join(", ");
  const took = `${formatMicroseconds(node.end - node.start)}, from ${formatMicroseconds(node.start)}`;
  if (node.kind === "group") return { Class: node.path && className(node), Holds: count(node.operators, "operator"), Time: took };
  if (node.kind !== "tensor") {
    const inputs = node.inputs ?? labels(node.previous);
    return { Module: node.parent.path, "Part of": node.name, Inputs: inputs, Outputs: labels(node.next), Time: took };
  }
  const born = node.start < 0 ? "before the run" : formatMicroseconds(node.start);
  return {
    Shape: node.shape ?? node.label,
    Type: node.dtype,
    Device: node.device,
    Size: node.size == null ? "unknown" : formatBytes(node.size),
    Lifetime: `${born} to ${node.end < 0 ? "after the run" : formatMicroseconds(node.end)}`,
    "Made by": labels(node.previous),
    "Read by": labels(node.next),
  };
}

function drawInspector(node) {
  if (!node) return [element("span", { class: "muted" }, "Click a module to open or close it, and anything else to inspect it. Drag to pan; Ctrl and the wheel zoom.")];
  const title = node.kind === "tensor" ? (node.name ?? "Tensor") : node.path || node.label;
  const rows = Object.entries(facts(node)).filter(([, value]) => value);
  return [element("strong", {}, title), element("dl", {}, rows.flatMap(([key, value]) => [element("dt", {}, key), element("dd", {}, value)]))];
}

// The curve has a step for each stop of the slider.
function drawMemory(curve) {
  const peak = curve.reduce((a, b) => Math.max(a, b), 1), last = Math.max(curve.length - 1, 1);
  const steps = curve.map((bytes, stop) => `V${(100 - (97 * bytes) / peak).toFixed(2)}H${Math.min(stop + 0.5, last)}`);
  return element(
    "svg",
    { viewBox: `0 0 ${last} 100`, preserveAspectRatio: "none", role: "img", "aria-label": "Live memory over time" },
    element("path", { d: `M0 100${steps.join("")}V100z` }),
    element("line", { y1: 0, y2: 100 }),
  );
}
