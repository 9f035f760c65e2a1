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

const tabs = Object.keys(VIEWS).map((view) => element("button", { role: "tab", onclick: () => showView(view) }, view));
document.getElementById("tabs").append(...tabs);
workerList.append(...DATA.workers.map((worker) => element("option", {}, worker.name)));
workerList.onchange = () => showView(current.view);
showView(current.view);
