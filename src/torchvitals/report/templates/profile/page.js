// Tabs and the choice of worker. Only the worker that is shown is unpacked.

const VIEWS = {
  Overview: overviewView,
  Operators: operatorsView,
  Kernels: kernelsView,
  Memory: memoryView,
  Modules: modulesView,
  Distributed: distributedView,
  Timeline: timelineView,
};
const workerList = document.getElementById("worker");
const panel = document.getElementById("view");
const current = { view: "Overview", worker: null, request: 0 };

async function loadWorker(index) {
  const embedded = (name) => document.getElementById(`${name}-${index}`).textContent;
  const figures = JSON.parse(new TextDecoder().decode(await inflate(embedded("figures"))));
  return { ...figures, index, drawings: () => JSON.parse(embedded("drawings")) };
}

async function showView(view) {
  const request = ++current.request;
  const index = workerList.selectedIndex;
  current.view = view;
  panel.removeAttribute("data-view");
  for (const tab of tabs) tab.setAttribute("aria-selected", tab.textContent === view);
  const worker = current.worker?.index === index ? current.worker : await loadWorker(index);
  const cards = await VIEWS[view](worker);
  if (request !== current.request) return; // a later click has overtaken this one
  current.worker = worker;
  const job = worker.world_size > 1 && `rank ${worker.rank} of ${worker.world_size}`;
  const facts = [worker.path, job, worker.backend, DATA.workers[index].description];
  document.getElementById("description").textContent = facts.filter(Boolean).join(" · ");
  panel.replaceChildren(...cards.filter(Boolean));
  panel.setAttribute("data-view", view);
}

// The address holds the view and the worker, except in the frame of a report, which has none.
function go(view) {
  if (location.protocol !== "about:") history.pushState(null, "", `#${new URLSearchParams({ view, worker: workerList.selectedIndex })}`);
  showView(view);
}

function showAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  workerList.selectedIndex = DATA.workers[Number(wanted.get("worker"))] ? Number(wanted.get("worker")) : 0;
  showView(Object.hasOwn(VIEWS, wanted.get("view")) ? wanted.get("view") : "Overview");
}

const tabs = Object.keys(VIEWS).map((view) => element("button", { role: "tab", onclick: () => go(view) }, view));
document.getElementById("tabs").append(...tabs);
workerList.append(...DATA.workers.map((worker) => element("option", {}, worker.name)));
workerList.onchange = () => go(current.view);
onhashchange = showAddress;
showAddress();
