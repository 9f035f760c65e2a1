// The page's state, and what changes it.

const byId = (id) => document.getElementById(id);
const { nodes, moments, memory } = JSON.parse(byId("graph-data").textContent);
const graph = buildGraph(nodes);
const canvas = byId("canvas"), slider = byId("slider");
const view = { edges: [], zoom: 1, selected: null };

const curve = () => memory[byId("device").selectedIndex]?.[1] ?? moments.map(() => 0);
const peakStop = (values) => values.reduce((best, bytes, stop) => (bytes > values[best] ? stop : best), 0);

function redraw() {
  view.edges = project(graph, Number(byId("smallest").value));
  layOut(graph, view.edges, measure);
  canvas.replaceChildren(drawGraph(graph, view.edges));
  zoomTo(view.zoom);
  showMoment();
  select(view.selected);
}

function zoomTo(zoom, x = 0, y = 0) {
  zoom = Math.min(3, Math.max(zoom, Math.min(0.1, fittingZoom())));
  const [left, top] = [canvas.scrollLeft + x, canvas.scrollTop + y].map((offset) => (offset * zoom) / view.zoom);
  view.zoom = zoom;
  canvas.firstChild.setAttribute("width", graph.root.width * zoom);
  canvas.firstChild.setAttribute("height", graph.root.height * zoom);
  canvas.scrollTo(left - x, top - y);
}

function fittingZoom() {
  return Math.min(1.2, (canvas.clientWidth - 2) / graph.root.width, (canvas.clientHeight - 2) / graph.root.height);
}

function showMoment() {
  const stop = Number(slider.value), time = moments[stop], device = memory[byId("device").selectedIndex]?.[0];
  const held = new Map(), running = new Set();
  let operator = null;
  for (const node of nodes) {
    if (node.kind === "tensor") {
      if (isAlive(node, time)) held.set(node.shown, (held.get(node.shown) ?? 0) + (node.device === device ? node.size : 0));
    } else if (node.kind !== "group" && node.start <= time && time < node.end) {
      running.add((operator = node).shown);
    }
  }
  for (const node of nodes) {
    if (node.shown !== node) continue;
    node.element.classList.toggle("alive", node.kind === "tensor" && held.has(node));
    node.element.classList.toggle("running", running.has(node));
    if (node.holdsLine) node.holdsLine.textContent = held.get(node) ? `${formatBytes(held.get(node))} alive` : "";
  }
  const where = operator && [operator.pass.label, operator.parent.path, operator.label].filter(Boolean).join(" ");
  byId("live").textContent = `${formatBytes(curve()[stop])} alive`;
  byId("moment").textContent = `at ${formatMicroseconds(time)}${where ? ` · ${where}` : ""}`;
  slider.setAttribute("aria-valuetext", `${byId("live").textContent} ${byId("moment").textContent}`);
  for (const end of ["x1", "x2"]) byId("memory").querySelector("line").setAttribute(end, stop);
}

function goTo(stop) {
  slider.value = stop;
  showMoment();
}

function select(node) {
  view.selected?.element?.classList.remove("selected");
  view.selected = node?.shown === node ? node : null;
  view.selected?.element.classList.add("selected");
  for (const edge of view.edges) edge.element.classList.toggle("selected", edge.from === node || edge.to === node);
  byId("inspector").replaceChildren(...drawInspector(view.selected));
}

// A group opens or closes with its corner staying where it is on the screen.
function activate(node) {
  if (node?.kind !== "group") return select(node);
  const [left, top] = [node.x * view.zoom - canvas.scrollLeft, node.y * view.zoom - canvas.scrollTop];
  node.open = !node.open;
  view.selected = node;
  redraw();
  canvas.scrollTo(node.x * view.zoom - Math.max(left, 0), node.y * view.zoom - Math.max(top, 0));
  node.element.focus({ preventScroll: true });
}

function nodeAt(target) {
  const node = nodes[target.closest(".node")?.dataset.id];
  return node?.open && target.classList.contains("frame") ? null : (node ?? null);
}

function resetView() {
  collapse(graph);
  redraw();
  zoomTo(Math.max(0.8, fittingZoom()));
}

let drag = null;
canvas.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, left: canvas.scrollLeft, top: canvas.scrollTop, moved: false };
});
canvas.addEventListener("pointermove", (event) => {
  if (!drag || event.buttons !== 1 || event.pointerType !== "mouse") return;
  const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
  drag.moved ||= Math.hypot(dx, dy) > 4;
  if (drag.moved) canvas.scrollTo(drag.left - dx, drag.top - dy);
});
canvas.addEventListener("click", (event) => drag?.moved || activate(nodeAt(event.target)));
canvas.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  activate(nodeAt(event.target));
});
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoomTo(view.zoom * Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 150), event.clientX - left, event.clientY - top);
}, { passive: false });

const zoomBy = (factor) => zoomTo(view.zoom * factor, canvas.clientWidth / 2, canvas.clientHeight / 2);
byId("zoom-in").onclick = () => zoomBy(1.3);
byId("zoom-out").onclick = () => zoomBy(1 / 1.3);
byId("fit").onclick = () => zoomTo(fittingZoom());
byId("collapse").onclick = resetView;
byId("expand").onclick = () => {
  for (const node of nodes) node.open = node.kind === "group";
  redraw();
};
byId("smallest").onchange = redraw;
byId("saved").onchange = () => canvas.classList.toggle("show-saved", byId("saved").checked);
byId("peak").onclick = () => goTo(peakStop(curve()));
byId("device").onchange = () => {
  byId("memory").replaceChildren(drawMemory(curve()));
  showMoment();
};
byId("memory").onclick = (event) => {
  const { left, width } = byId("memory").getBoundingClientRect();
  goTo(Math.round(((event.clientX - left) / width) * (moments.length - 1)));
};
slider.oninput = showMoment;

memory.sort(([, a], [, b]) => b[peakStop(b)] - a[peakStop(a)]);
byId("device").append(...memory.map(([device]) => element("option", {}, `on ${device}`)));
byId("device").hidden = memory.length < 2;
byId("memory").append(drawMemory(curve()));
slider.max = moments.length - 1;
slider.value = peakStop(curve());
resetView();
byId("saved").checked = view.edges.filter((edge) => edge.saved).length <= 12; // more would be a thicket
byId("saved").onchange();
