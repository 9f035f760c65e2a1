// Draws the charts that report/charts.py describes. A click on a legend entry hides its line and rescales the rest.

const MARGIN = { left: 70, right: 12, top: 10, bottom: 22 };
const CHART_HEIGHT = 190;
const TIME_TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

function formatValue(value, unit) {
  if (unit === "seconds") return formatSeconds(value);
  if (unit === "bytes") return formatBytes(value);
  if (unit === "bytes/s") return `${formatBytes(value)}/s`;
  if (unit === "share") return `${Math.round(value * 100)}%`;
  if (!unit && value && !(Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6)) return Number(value.toPrecision(3)).toExponential();
  return `${Number(value.toPrecision(value < 1000 ? 3 : 4))} ${unit}`.trim();
}

const formatTick = (value, unit) => formatValue(value, unit).replace(".0 ", " ").replace(/^1 cores/, "1 core");

function formatClock(seconds, span) {
  const [size, unit] = span < 180 ? [1, "s"] : span < 10800 ? [60, "min"] : span < 345600 ? [3600, "h"] : [86400, "d"];
  return seconds ? `${Number((seconds / size).toPrecision(3))} ${unit}` : "0";
}

const formatPlace = (chart, at) => (chart.steps ? `step ${Math.round(at).toLocaleString("en")}` : formatSeconds(at));

function roundStep(rough, binary) {
  if (binary) return 2 ** Math.max(0, Math.ceil(Math.log2(rough)));
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 2.5, 5, 10].find((factor) => factor * power >= rough * 0.999999);
}

function multiples(step, limit) {
  return Array.from({ length: Math.floor(limit / step + 1e-6) + 1 }, (_, index) => index * step);
}

// The unbroken stretches of a line, each a list of [time, low, high].
function stretches(points, floor, stepped) {
  const result = [[]];
  points.forEach(([time, value], index) => {
    if (value === null) return result.push([]);
    const low = floor ? floor[index] : 0;
    if (stepped && index) result.at(-1).push([points[index - 1][0], low, low + value]);
    result.at(-1).push([time, low, low + value]);
  });
  return result.filter((stretch) => stretch.length);
}

function valueAt(line, time, stepped) {
  const { points } = line;
  const index = points.findIndex(([at]) => at >= time);
  if (index < 0 || (index === 0 && time < points[0][0])) return null;
  const [[before, low], [after, high]] = [points[Math.max(0, index - 1)], points[index]];
  if ((stepped && line.style !== "limit") || low === null || high === null || after === before) return high;
  return low + ((high - low) * (time - before)) / (after - before);
}

function drawLine(chart, line, floor, x, y) {
  const color = `var(--${line.color})`;
  const path = (corners) => `M${corners.map(([time, value]) => `${x(time).toFixed(1)},${y(value).toFixed(1)}`).join("L")}`;
  return stretches(line.points, floor, chart.stepped).flatMap((stretch) => {
    const upper = stretch.map(([time, , high]) => [time, high]);
    const lower = stretch.map(([time, low]) => [time, low]).reverse();
    const area = (opacity) => element("path", { d: `${path([...upper, ...lower])}Z`, fill: color, opacity });
    if (chart.stacked) return area(0.92);
    // A path of no length shows as a dot, so that a single reading can be seen.
    const stroke = element("path", { d: path([upper[0], ...upper]), class: `line ${line.style}`, stroke: color });
    return line.style === "area" ? [area(0.14), stroke] : stroke;
  });
}

function drawPlot(chart, lines, width, runSeconds) {
  const values = lines.flatMap((line) => line.points.map(([, value]) => value ?? 0));
  const top = (lines.length === chart.lines.length && chart.top) || Math.max(0, ...values) * 1.08 || (values.some(Boolean) ? 0 : 1);
  const highest = chart.stacked ? chart.top : top;
  const lowest = chart.steps ? Math.min(0, ...values) * 1.08 : 0;
  const span = Math.max(chart.steps ?? runSeconds, ...lines.map((line) => line.points.at(-1)?.[0] ?? 0)) || 1;
  const [inner, bottom] = [width - MARGIN.left - MARGIN.right, CHART_HEIGHT - MARGIN.bottom];
  const x = (time) => MARGIN.left + (inner * time) / span;
  const y = (value) => bottom - (bottom - MARGIN.top) * Math.min((value - lowest) / (highest - lowest), 1.04);
  const svg = element("svg", { width, height: CHART_HEIGHT, tabindex: 0, role: "img", "aria-label": `${chart.title}; the arrow keys read its values` });

  const gap = roundStep((highest - lowest) / 4.5, chart.unit.startsWith("bytes"));
  for (const value of [...multiples(gap, highest), ...multiples(gap, -lowest).slice(1).map((value) => -value)]) {
    svg.append(
      element("line", { class: "grid", x1: x(0), x2: x(span), y1: y(value), y2: y(value) }),
      element("text", { x: x(0) - 8, y: y(value) + 4, "text-anchor": "end" }, value ? formatTick(value, chart.unit) : "0"),
    );
  }
  const rough = span / Math.max(2, inner / 80);
  const tick = chart.steps ? Math.ceil(roundStep(rough)) : TIME_TICKS.find((step) => step >= rough);
  for (const time of multiples(tick ?? 86400 * Math.ceil(rough / 86400), span)) {
    const label = chart.steps ? time.toLocaleString("en") : formatClock(time, span);
    const anchor = x(time) > width - 24 ? "end" : "middle";
    svg.append(element("text", { x: x(time), y: CHART_HEIGHT - 5, "text-anchor": anchor }, label));
  }
  let floor = chart.stacked ? lines[0]?.points.map(() => 0) : null;
  for (const line of lines) {
    svg.append(...drawLine(chart, line, floor, x, y));
    if (floor) floor = floor.map((low, index) => low + (line.points[index][1] ?? 0));
  }
  for (const [time, label] of chart.marks) {
    const title = element("title", {}, `${label} at ${formatPlace(chart, time)}`);
    svg.append(element("path", { class: "mark", d: `M${x(time) - 4},0h8l-4,8z` }, title));
  }
  followPointer(svg, chart, lines, (pixel) => Math.min(span, Math.max(0, ((pixel - MARGIN.left) / inner) * span)), x);
  return svg;
}

function followPointer(svg, chart, lines, timeAt, x) {
  const rule = element("line", { class: "rule", y1: MARGIN.top, y2: CHART_HEIGHT - MARGIN.bottom, visibility: "hidden" });
  const stops = [...new Set(lines.flatMap((line) => line.points.map(([time]) => time)))].sort((a, b) => a - b);
  let shown = stops.at(-1) ?? 0;
  svg.append(rule);

  function show(time, top = svg.getBoundingClientRect().top) {
    const rows = lines
      .map((line) => [line, valueAt(line, time, chart.stepped)])
      .filter(([, value]) => value !== null && (value >= 0.005 || !chart.stacked))
      .map(([line, value]) => element("div", {}, swatch(line), line.label, element("b", {}, formatValue(value, chart.unit))));
    shown = time;
    showTip(svg.getBoundingClientRect().left + x(time), top, element("div", { class: "muted" }, `at ${formatPlace(chart, time)}`), ...rows);
    for (const [name, value] of [["x1", x(time)], ["x2", x(time)], ["visibility", "visible"]]) rule.setAttribute(name, value);
  }

  function hide() {
    hideTip();
    rule.setAttribute("visibility", "hidden");
  }

  svg.onpointermove = svg.onclick = (event) => show(timeAt(event.clientX - svg.getBoundingClientRect().left), event.clientY);
  svg.onpointerleave = (event) => event.pointerType === "mouse" && hide();
  svg.addEventListener("focus", () => show(shown));
  svg.addEventListener("blur", hide);
  svg.onkeydown = (event) => {
    const index = moved(event, stops.findIndex((time) => time >= shown), stops.length);
    if (index !== null && stops.length) show(stops[index]);
  };
}

function swatch(line) {
  return element("i", { class: `swatch ${line.style}`, style: `--color: var(--${line.color})` });
}

function mountChart(figure, chart, runSeconds) {
  const hidden = new Set();
  const plot = element("div", { class: "plot" });
  const draw = () => {
    const shown = chart.lines.filter((line) => !hidden.has(line));
    plot.replaceChildren(drawPlot(chart, shown, Math.max(200, plot.clientWidth), runSeconds));
  };
  const entries = chart.lines.map((line) => {
    const toggle = (event) => {
      if (!hidden.delete(line)) hidden.add(line);
      event.currentTarget.setAttribute("aria-pressed", !hidden.has(line));
      draw();
    };
    return element("button", { type: "button", "aria-pressed": "true", onclick: toggle }, swatch(line), line.label);
  });
  figure.firstElementChild.after(plot, element("div", { class: "legend" }, entries));
  draw();
  new ResizeObserver(draw).observe(plot);
}
