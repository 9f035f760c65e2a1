// The views that are made of bars and tables. Each takes a worker's figures and returns its cards.

const CALLS = ["Calls", "calls", count];

function overviewView(worker) {
  const mean = worker.mean_step;
  const label = (step) => (step.name === "all" ? "Whole trace" : `Step ${step.name}${step.partial ? " (partial)" : ""}`);
  const shares = DATA.activities
    .filter(([key]) => mean.breakdown_us[key])
    .map(([key, name]) => [`${name} · ${percent(mean.breakdown_us[key] / mean.duration_us)}`, time(mean.breakdown_us[key])]);
  const advice = worker.advice.map((item) => element("li", {}, element("b", {}, item.summary), ` ${item.advice}`));
  const gpu = (device) =>
    card(
      [`GPU ${device.id}`, device.name, device.memory_bytes && size(device.memory_bytes)].filter(Boolean).join(" · "),
      tiles([
        ["Utilisation", percent(device.utilization)],
        ["SM efficiency, estimated", percent(device.sm_efficiency)],
        ["Occupancy, estimated", percent(device.occupancy)],
        ["Kernel time on Tensor Cores", percent(device.tensor_core_share)],
      ]),
    );
  const workers = DATA.workers.map((other) => [other.name, other.mean_step.breakdown_us]);
  return [
    card(
      "Where a step's time goes",
      tiles([["Mean step", time(mean.duration_us)], ...shares]),
      stackedBars(DATA.activities, worker.steps.slice(0, 1000).map((step) => [label(step), step.breakdown_us])),
      note("Each instant counts once, for the first activity in the legend that was under way."),
    ),
    card("Advice", advice.length ? element("ul", { class: "advice" }, advice) : note("Nothing stands out.")),
    ...worker.gpus.map(gpu),
    workers.length > 1 && card("Mean step of each worker", stackedBars(DATA.activities, workers)),
  ];
}

function cappedTable(worker, name, rows, columns, sort, needs) {
  if (!rows.length) return note(`This trace has none: that needs ${needs}.`);
  const omitted = worker.omitted[name];
  return [table(rows, columns, { sort }), omitted ? note(`${count(omitted)} smaller rows are only in the JSON output.`) : ""];
}

function operatorsView(worker) {
  if (!worker.operators.length && !worker.annotations.length) return [missing("Operators", "ProfilerActivity.CPU")];
  const onDevice = worker.has_device_activity;
  const figures = [CALLS, ["Self host", "self_host_us", time], ["Host", "host_us", time]];
  if (onDevice) {
    figures.push(["Self device", "self_device_us", time], ["Device", "device_us", time], ["Tensor Cores", "tensor_core_share", percent]);
  }
  const grouped = (name, needs, extra = [], rows = worker[name]) => () =>
    cappedTable(worker, name, rows, [["Name", "name", text], ...extra, ...figures], onDevice ? "self_device_us" : "self_host_us", needs);
  const stacks = worker.operators_by_stack.map((row) => ({ ...row, stack: row.stack.join("\n←\u00a0") }));
  const choices = [
    ["Name", grouped("operators", "ProfilerActivity.CPU")],
    ["Input shape", grouped("operators_by_shape", "record_shapes=True", [["Shapes", "input_shapes", text], ["Types", "input_types", text]])],
    ["Stack", grouped("operators_by_stack", "with_stack=True", [["Stack, innermost first", "stack", text]], stacks)],
    ["Annotation", grouped("annotations", "record_function ranges")],
  ];
  const python = [["Name", "name", tail], CALLS, ["Own Python", "self_host_us", time], ["Host", "host_us", time]];
  return [
    card("Operators", chooser("Group by", choices)),
    worker.functions.length && card("Python functions", table(worker.functions, python, { sort: "self_host_us" })),
  ];
}

function kernelsView(worker) {
  if (!worker.kernels.length) return [missing("Kernels", "ProfilerActivity.CUDA")];
  const totals = [CALLS, ["Total", "total_us", time], ["Mean", "mean_us", time]];
  const fill = [["Blocks/SM", "blocks_per_sm", count], ["Occupancy", "occupancy", percent]];
  const byName = [...totals, ["Min", "min_us", time], ["Max", "max_us", time], ...fill, ["Tensor Cores", "tensor_cores", (used) => (used ? "yes" : "no")]];
  const byLaunch = [
    ["Operator", "operator", text],
    ["Grid", "grid", text],
    ["Block", "block", text],
    ["Registers", "registers_per_thread", count],
    ["Shared", "shared_memory_bytes", size],
    ...totals,
    ...fill,
  ];
  const grouped = (name, columns) => () => cappedTable(worker, name, worker[name], [["Name", "name", text], ...columns], "total_us");
  const choices = [["Name", grouped("kernels", byName)], ["Operator and launch shape", grouped("kernels_by_launch", byLaunch)]];
  return [card("Kernels", chooser("Group by", choices))];
}

function modulesView(worker) {
  const modules = worker.modules;
  if (!modules.length) return [missing("Modules", "with_stack=True")];
  const columns = [CALLS, ["Operators", "operators", count], ["Host", "host_us", time], ["Self host", "self_host_us", time]];
  if (worker.has_device_activity) columns.push(["Device", "device_us", time], ["Self device", "self_device_us", time]);
  const hasBackward = modules[0].backward_host_us != null;
  if (hasBackward) columns.push(["Backward host", "backward_host_us", time]);
  if (hasBackward && worker.has_device_activity) columns.push(["Backward device", "backward_device_us", time]);
  const open = new Set(modules.filter((module) => module.depth < 2));
  const body = element("tbody");
  const shaded = worker.has_device_activity ? "device_us" : "host_us";
  const most = largest(modules.map((module) => module[shaded])) || 1;

  function line(module, index) {
    const onclick = () => {
      open.delete(module) || open.add(module);
      draw();
      body.querySelector(`[data-index="${index}"]`).focus();
    };
    const name =
      modules[index + 1]?.depth > module.depth
        ? element("button", { class: "toggle", "aria-expanded": `${open.has(module)}`, "data-index": index, onclick }, module.name)
        : element("span", { class: "leaf" }, module.name);
    const cell = ([, key, format]) =>
      element("td", { class: "number share", style: `--share:${key === shaded ? (100 * module[key]) / most : 0}%` }, format(module[key]));
    return element("tr", {}, element("td", { style: `padding-left:${10 + 16 * module.depth}px` }, name), columns.map(cell));
  }

  function draw() {
    let closedDepth = Infinity;
    body.replaceChildren();
    modules.forEach((module, index) => {
      if (module.depth > closedDepth) return;
      closedDepth = open.has(module) ? Infinity : module.depth;
      body.append(line(module, index));
    });
  }

  draw();
  const head = element("tr", {}, element("th", {}, "Module"), columns.map(([label, key]) => element("th", { class: "number", "data-key": key === shaded }, label)));
  return [card("Modules", element("div", { class: "scroll" }, element("table", {}, element("thead", {}, head), body)))];
}

function distributedView(worker) {
  const summary = DATA.workers[worker.index].distributed;
  if (!summary) return [missing("Collectives", "a job that runs collectives")];
  const workers = DATA.workers.filter((other) => other.distributed);

  // A bar for each worker: one step, or the mean of its steps.
  function bars(parts, stepName) {
    const rows = workers.flatMap((other) => {
      const steps = other.distributed.steps.filter((step) => [null, step.name].includes(stepName) && step[`${parts[0][0]}_us`] != null);
      const mean = ([key]) => [key, sum(steps.map((step) => step[`${key}_us`])) / steps.length];
      return steps.length ? [[other.name, Object.fromEntries(parts.map(mean))]] : [];
    });
    return rows.length ? stackedBars(parts, rows) : note("This needs the traces of two or more ranks, for the same steps.");
  }

  const overlap = [["computation", "Computation"], ["overlap", "Both"], ["communication", "Communication"], ["other", "Neither"]];
  const charts = (stepName) => () => [
    element("h3", {}, "Overlap of computation and communication"),
    bars(overlap, stepName),
    element("h3", {}, "Transfer against waiting"),
    bars([["transfer", "Transfer"], ["waiting", "Waiting for another rank"]], stepName),
  ];
  const choices = [["Mean of all", charts(null)], ...summary.steps.map((step) => [step.name, charts(step.name)])];
  const columns = [
    ["Name", "name", text],
    CALLS,
    ["Size", "bytes", size],
    ["Total", "total_us", time],
    ["Mean", "mean_us", time],
    ["Transfer", "transfer_us", time],
    ["Waiting", "waiting_us", time],
  ];
  return [
    card("Workers", chooser("Step", choices), note("Transfer is the shortest duration among the ranks given. The rank that waits least holds the others up.")),
    card(
      `Collectives of ${worker.name}`,
      tiles([["of communication is hidden by computation", percent(summary.overlap_share)]]),
      table(summary.collectives, columns, { sort: "total_us" }),
    ),
  ];
}
