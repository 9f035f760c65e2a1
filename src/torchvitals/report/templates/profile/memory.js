// The memory view: a curve on which to pick a stretch of time, and the allocations that were alive in it.

function memoryCurve(curve, summary, onRange) {
  const [left, top, bottom] = [70, 12, 22];
  const canvas = element("canvas", { id: "curve", tabindex: 0, role: "img", "aria-label": "Memory over time" });
  const readout = Object.assign(note("\u00a0"), { role: "status" });
  const first = curve.time[0];
  const last = Math.max(curve.time.at(-1), first + 1);
  const low = -largest(curve.allocated.map((bytes) => -bytes));
  const high = Math.max(largest(curve.allocated), largest(curve.reserved), 1);
  const timeAt = (x) => first + Math.min(Math.max((x - left) / (canvas.clientWidth - left), 0), 1) * (last - first);
  let range = null;
  let anchor = null;
  let point = 0;

  function draw() {
    const { pen, width, height } = painter(canvas);
    const x = (ns) => left + ((ns - first) / (last - first)) * (width - left);
    const y = (bytes) => top + ((high - bytes) / (high - low)) * (height - top - bottom);
    for (const part of [0, 0.25, 0.5, 0.75, 1]) {
      const bytes = low + part * (high - low);
      pen.fillStyle = cssColor("line");
      pen.fillRect(left, y(bytes), width, 1);
      pen.fillStyle = cssColor("muted");
      pen.fillText(size(bytes), 0, y(bytes));
    }
    for (const [ns, label] of ticks(first, last, width - left)) pen.fillText(label, x(ns), height - 8);
    for (const [values, color] of [[curve.reserved, "other"], [curve.allocated, "accent"]]) {
      if (values === curve.reserved && !summary.peak_reserved_bytes) continue;
      pen.beginPath();
      values.forEach((bytes, index) => {
        pen.lineTo(x(curve.time[index]), y(bytes));
        pen.lineTo(x(curve.time[index + 1] ?? last), y(bytes));
      });
      Object.assign(pen, { strokeStyle: cssColor(color), lineWidth: 1.5 }).stroke();
    }
    pen.fillStyle = cssColor("critical");
    pen.fillRect(Math.min(x(summary.peak_time_us * 1000), width - 1), top, 1, height - top - bottom);
    Object.assign(pen, { fillStyle: cssColor("accent"), globalAlpha: 0.15 });
    if (range) pen.fillRect(x(range[0]), top, Math.max(x(range[1]) - x(range[0]), 2), height - top - bottom);
  }

  function read(now) {
    point = Math.max(firstPast(curve.time, now) - 1, 0);
    readout.textContent = `At ${time(now / 1000)}: ${size(curve.allocated[point])} allocated`;
  }

  canvas.onkeydown = (event) => {
    const stops = [...new Set(curve.time)];
    const index = moved(event, stops.indexOf(curve.time[point]), stops.length);
    if (index === null) return;
    read(stops[index]);
    range = [stops[index], stops[index]];
    draw();
  };
  canvas.onpointerdown = (event) => {
    read(timeAt(event.offsetX));
    canvas.setPointerCapture(event.pointerId);
    anchor = timeAt(event.offsetX);
    range = null;
  };
  canvas.onpointermove = (event) => {
    const now = timeAt(event.offsetX);
    read(now);
    if (anchor == null) return;
    range = [Math.min(anchor, now), Math.max(anchor, now)];
    draw();
  };
  canvas.onpointerup = () => {
    anchor = null;
    draw();
    onRange(range);
  };
  new ResizeObserver(draw).observe(canvas);
  const reserved = summary.peak_reserved_bytes ? [["other", "Reserved"]] : [];
  const allocated = summary.peak_allocated_bytes == null ? "Change since the trace began" : "Allocated";
  return [legend([["accent", allocated], ...reserved, ["critical", "Peak"]]), canvas, readout];
}

async function deviceMemory(summary, packed, drawings) {
  const columns = await unpack(packed, "time", "allocated", "reserved", "bytes", "start", "end", "operator", "module");
  const [first, last] = [columns.time[0], columns.time.at(-1)];
  const allocations = Array.from(columns.bytes, (bytes, index) => ({
    bytes,
    operator: drawings.texts[columns.operator[index]],
    module: drawings.modules[columns.module[index]],
    start: columns.start[index],
    end: columns.end[index] < 0 ? Infinity : columns.end[index],
    lifetime_us: columns.end[index] < 0 ? Infinity : (columns.end[index] - columns.start[index]) / 1000,
  }));
  const lifeBar = (_, row) => {
    const [from, to] = [row.start, Math.min(row.end, last)].map((ns) => (100 * (ns - first)) / (last - first || 1));
    return element("div", { class: "lifetime" }, element("div", { style: `margin-left:${from}%;width:${to - from}%` }));
  };
  const owner = [["Operator", "operator", text], ...(drawings.modules.length ? [["Module", "module", tail]] : [])];
  const lifeColumns = [
    ...owner,
    ["Size", "bytes", size],
    ["Allocated at", "start", (ns) => time(ns / 1000)],
    ["Lifetime", "lifetime_us", (us) => (us === Infinity ? "never freed" : time(us))],
    ["Alive", "end", Object.assign(lifeBar, { isText: true })],
  ];
  const lifetimes = element("div", { id: "lifetimes" });
  const noAddresses = "This trace has no addresses, so allocations cannot be followed.";

  function showRange(range) {
    const rows = range ? allocations.filter((row) => row.start <= range[1] && row.end >= range[0]) : allocations;
    const scope = range
      ? `Alive between ${time(range[0] / 1000)} and ${time(range[1] / 1000)}. Click the curve to see all.`
      : "Drag across the curve to see what was alive then.";
    const omitted = packed.omitted ? ` The ${count(packed.omitted)} smallest are left out.` : "";
    lifetimes.replaceChildren(...(allocations.length ? [note(scope + omitted), table(rows, lifeColumns, { sort: "bytes" })] : [note(noAddresses)]));
  }

  showRange(null);
  const older = summary.older_than_trace_bytes;
  const alive = [...(older ? [{ operator: "(allocated before the trace began)", bytes: older }] : []), ...summary.alive_at_peak];
  const totals = [
    ["Name", "name", text],
    CALLS,
    ["Allocations", "allocations", count],
    ["Self allocations", "self_allocations", count],
    ["Allocated", "allocated_bytes", size],
    ["Self allocated", "self_allocated_bytes", size],
    ["Net", "net_bytes", size],
    ["Self net", "self_net_bytes", size],
  ];
  const aliveTable = () => table(alive, [...owner, ["Allocations", "allocations", count], ["Size", "bytes", size]], { sort: "bytes" });
  const details = chooser("Show", [
    ["Alive at the peak", () => (alive.length ? aliveTable() : note(noAddresses))],
    ["Allocation lifetimes", () => lifetimes],
    ["Totals by operator", () => table(summary.operators, totals, { sort: "allocated_bytes" })],
  ]);
  return [
    tiles([
      ["Peak allocated", size(summary.peak_allocated_bytes)],
      ["Peak reserved", size(summary.peak_reserved_bytes)],
      ["Growth to the peak", size(summary.peak_growth_bytes)],
    ]),
    ...memoryCurve(columns, summary, (range) => {
      showRange(range);
      if (range) details.choose(1);
    }),
    details,
  ];
}

async function memoryView(worker) {
  if (!worker.memory.length) return [missing("Memory events", "profile_memory=True")];
  const drawings = worker.drawings();
  const choices = worker.memory.map((summary, index) => [summary.device, () => deviceMemory(summary, drawings.memory[index], drawings)]);
  const devices = chooser("Device", choices);
  await devices.ready;
  return [card("Memory", devices)];
}
