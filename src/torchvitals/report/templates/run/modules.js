// The module tree. Siblings are sorted among themselves, and only open rows are in the document.

const SIBLINGS_AT_ONCE = 50;
const ROWS_OPEN_AT_FIRST = 24;

function mountModules(section, modules, columns) {
  const root = modules[0];
  for (const module of modules) module.children = [];
  for (const module of modules.slice(1)) modules[module.parent].children.push(module);
  const [search, flat] = [section.querySelector("[type=search]"), section.querySelector("[type=checkbox]")];
  const [head, body] = [section.querySelector("thead tr"), section.querySelector("tbody")];
  const order = { key: "time", falling: true };
  const list = { limit: SIBLINGS_AT_ONCE }; // stands in for the parent of a flat list
  const isList = () => flat.checked || search.value !== "";
  const figures = (module) => (flat.checked ? module.own : module.total);

  function sorted(siblings) {
    const sign = order.falling ? -1 : 1;
    const by = order.key ? (module) => figures(module)[order.key] : (module) => module.index;
    return [...siblings].sort((a, b) => sign * (by(a) - by(b)) || a.index - b.index);
  }

  function row(module, depth) {
    const toggle = () => {
      module.open = !module.open;
      draw();
      body.querySelector(`[data-index="${module.index}"] button`).focus();
    };
    const opener = module.children.length && !isList()
      ? element("button", { type: "button", class: "opener", "aria-expanded": String(!!module.open), "aria-label": "Children", onclick: toggle })
      : element("span", { class: "opener" });
    const name = element("code", { title: module.path }, (isList() ? module.path : module.name) || "(model)");
    const cells = columns.map(({ key, unit, bar }) => {
      const value = figures(module)[key];
      const share = root.total[key] ? value / root.total[key] : 0;
      const meter = bar ? element("span", { class: "meter", style: `--color: var(--${bar}); --share: ${share}` }) : null;
      return element("td", { class: "number" }, formatValue(value, unit), meter);
    });
    const kind = element("span", { class: "muted" }, ` ${module.kind}`);
    const first = element("td", { class: "name", style: `padding-left: ${4 + depth * 16}px` }, opener, name, kind);
    return element("tr", { "data-index": module.index, class: module.blamed ? "blamed" : null }, first, cells);
  }

  function rows(parent, siblings, depth) {
    const limit = parent.limit ?? SIBLINGS_AT_ONCE;
    const result = sorted(siblings)
      .slice(0, limit)
      .flatMap((module) => [row(module, depth), ...(module.open && !isList() ? rows(module, module.children, depth + 1) : [])]);
    if (siblings.length > limit) {
      const more = () => {
        parent.limit = limit * 4;
        draw();
      };
      const button = element("button", { type: "button", class: "link", onclick: more }, `${siblings.length - limit} more`);
      result.push(element("tr", {}, element("td", { colspan: columns.length + 1, style: `padding-left: ${24 + depth * 16}px` }, button)));
    }
    return result;
  }

  function heading(key, label) {
    const sort = () => {
      Object.assign(order, { falling: order.key === key ? !order.falling : key !== null, key });
      draw();
    };
    const cell = element("th", { class: key ? "number" : null }, element("button", { type: "button", onclick: sort }, label));
    return { key, cell };
  }

  function draw() {
    for (const { key, cell } of headings) {
      cell.setAttribute("aria-sort", order.key !== key ? "none" : order.falling ? "descending" : "ascending");
    }
    const wanted = search.value.toLowerCase();
    const matches = (module) => `${module.path} ${module.kind}`.toLowerCase().includes(wanted);
    body.replaceChildren(...rows(list, isList() ? modules.filter(matches) : [root], 0));
  }

  // Open the way to the costliest module, then its neighbours while they fit on a screen.
  let shown = 1;
  const open = (module) => {
    shown += module.open ? 0 : module.children.length;
    module.open = true;
  };
  const costliest = modules.reduce((most, module) => (module.own.time > most.own.time ? module : most));
  for (let module = costliest; module; module = modules[module.parent]) open(module);
  for (const module of sorted(modules)) {
    if (modules[module.parent]?.open && shown + module.children.length <= ROWS_OPEN_AT_FIRST) open(module);
  }

  const headings = [heading(null, "Module"), ...columns.map(({ key, label }) => heading(key, label))];
  head.append(...headings.map(({ cell }) => cell));
  for (const control of [search, flat]) control.addEventListener("input", draw);
  draw();
}
