// Tables, bars and formats that every view shares.

const DATA = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 50;

const known = (format) => (value) => (value == null ? "–" : format(value));
const time = known((us) => (Math.abs(us) >= 1e6 && Math.abs(us) < 1e8 ? `${(us / 1e6).toFixed(2)} s` : formatSeconds(us / 1e6)));
const size = known(formatBytes);
const percent = known((share) => `${(share * 100).toFixed(1)}%`);
const count = known((value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 }));
const textual = (format) => Object.assign(known(format), { isText: true });
// What tells kernels apart comes after these, and would be cut off.
const BOILERPLATE = /^void |at::native::|\(anonymous namespace\)::/g;
const text = textual((value) => element("div", { class: "text", title: value }, value.replace(BOILERPLATE, "")));
// For a path, whose end matters most.
const tail = textual((value) => element("div", { class: "text tail", title: value }, element("bdi", {}, value)));
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);

const card = (title, ...children) => element("section", { class: "card" }, element("h2", {}, title), ...children);
const note = (words) => element("p", { class: "muted" }, words);
const missing = (title, needs) => card(title, note(`This trace has none: that needs ${needs}.`));
const cssColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function tiles(pairs) {
  const tile = ([label, value]) => element("div", {}, element("b", {}, value), element("span", { class: "muted" }, label));
  return element("div", { class: "tiles" }, pairs.map(tile));
}

// A drop-down list that shows one of several builders' results below it.
function chooser(label, choices) {
  const body = element("div");
  const show = async (index) => {
    const content = await choices[index][1]();
    if (+list.value === +index) body.replaceChildren(...[content].flat());
  };
  const options = choices.map(([name], index) => element("option", { value: index }, name));
  const list = element("select", { "aria-label": label, onchange: () => show(list.value) }, options);
  const whole = element("div", {}, element("div", { class: "controls" }, element("label", {}, `${label} `, list)), body);
  return Object.assign(whole, { ready: show(0), choose: (index) => show((list.value = index)) });
}

// `parts` are [key, label], where the key also names a colour. `rows` are [label, {key: microseconds}].
function stackedBars(parts, rows) {
  parts = parts.filter(([key]) => rows.some(([, values]) => values[key]));
  const total = (values) => sum(parts.map(([key]) => values[key] ?? 0));
  const longest = largest(rows.map(([, values]) => total(values))) || 1;
  const piece = (values) => ([key, label]) =>
    element("div", {
      style: `width:${(100 * (values[key] ?? 0)) / longest}%;background:var(--${key})`,
      title: `${label}: ${time(values[key])}`,
    });
  const bar = ([label, values]) => [
    element("span", {}, label),
    element("div", { class: "bar", tabindex: 0, "data-parts": "" }, parts.filter(([key]) => values[key]).map(piece(values))),
    element("span", { class: "number" }, time(total(values))),
  ];
  return element("div", {}, legend(parts), element("div", { class: "bars" }, rows.flatMap(bar)));
}

function legend(parts) {
  const entry = ([key, label]) => element("span", {}, element("i", { style: `background:var(--${key})` }), label);
  return element("div", { class: "legend" }, parts.map(entry));
}

// A column is [heading, key, format]. The sorting column also shows each row's share of the largest value.
function table(rows, columns, { sort = null, magnitude = false } = {}) {
  const state = { key: sort, descending: true, filter: "", limit: PAGE_ROWS };
  const isText = ([, , format]) => format.isText;
  const head = element("tr", {}, columns.map(heading));
  const body = element("tbody");
  const status = element("span", { class: "muted" });
  const more = element("button", { class: "more", onclick: () => update({ limit: state.limit * 4 }) }, "Show more");
  const weight = (value) => (typeof value === "string" ? value : value == null ? -Infinity : magnitude ? Math.abs(value) : value);

  function heading(column) {
    const [label, key] = column;
    const onclick = () => update({ key, descending: state.key === key ? !state.descending : !isText(column) });
    return element("th", { class: !isText(column) && "number" }, element("button", { onclick }, label));
  }

  function line(row, most) {
    const cell = (column) => {
      const [, key, format] = column;
      const share = key === state.key && !isText(column) && most > 0 && `--share:${(100 * Math.max(weight(row[key]), 0)) / most}%`;
      return element("td", { class: !isText(column) && `number ${share ? "share" : ""}`, style: share }, format(row[key], row));
    };
    return element("tr", { onclick: (event) => event.currentTarget.classList.toggle("open") }, columns.map(cell));
  }

  function update(change) {
    Object.assign(state, change);
    const searched = columns.filter(isText).map(([, key]) => key);
    const spellings = (row) => searched.flatMap((key) => [`${row[key] ?? ""}`, `${row[key] ?? ""}`.replace(BOILERPLATE, "")]);
    const found = rows.filter((row) => !state.filter || spellings(row).some((words) => words.toLowerCase().includes(state.filter)));
    if (state.key) {
      const sign = state.descending ? -1 : 1;
      found.sort((a, b) => sign * ((weight(a[state.key]) > weight(b[state.key])) - (weight(a[state.key]) < weight(b[state.key]))));
    }
    const most = largest(found.map((row) => +weight(row[state.key]) || 0));
    columns.forEach(([, key], index) => {
      head.children[index].ariaSort = state.key !== key ? null : state.descending ? "descending" : "ascending";
    });
    body.replaceChildren(...found.slice(0, state.limit).map((row) => line(row, most)));
    status.textContent = `${count(Math.min(state.limit, found.length))} of ${count(found.length)} rows. Click a row to see all of its text.`;
    more.hidden = found.length <= state.limit;
  }

  const oninput = (event) => update({ filter: event.target.value.toLowerCase(), limit: PAGE_ROWS });
  const box = element("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput });
  const grid = element("table", { class: columns.length > 7 && "wide" }, element("thead", {}, head), body);
  update({});
  const controls = rows.length > 10 ? element("div", { class: "controls" }, box, status) : null;
  return element("div", {}, controls, element("div", { class: "scroll" }, grid), more);
}

async function inflate(base64) {
  const letters = atob(base64);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The reverse of `pack` in profiles/drawing.py, for each of the named columns.
async function unpack(packed, ...names) {
  const columns = {};
  for (const name of names) {
    const { least, count: length, data } = packed[name];
    const bytes = await inflate(data);
    const values = (columns[name] = new Float64Array(length).fill(least));
    for (let offset = 0, scale = 1; offset < bytes.length; offset += length, scale *= 256) {
      for (let index = 0; index < length; index++) values[index] += bytes[offset + index] * scale;
    }
  }
  return columns;
}

// Size a canvas to its box at the screen's density, and clear it.
function painter(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  return { pen, width, height };
}

// Round times between two instants, as [nanoseconds, label], about one to 110 pixels.
function ticks(from, to, width) {
  const rough = Math.max(((to - from) * 110) / Math.max(width, 110), 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const digits = Math.max(0, 6 - Math.floor(Math.log10(gap)));
  const marks = [];
  for (let index = Math.ceil(from / gap); index * gap <= to; index++) {
    marks.push([index * gap, `${((index * gap) / 1e6).toFixed(digits)} ms`]);
  }
  return marks;
}

// The first index in [low, high) whose value is past `limit`.
function firstPast(values, limit, low = 0, high = values.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}
