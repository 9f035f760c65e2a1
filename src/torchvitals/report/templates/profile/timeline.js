// The timeline. A lane's spans are sorted and do not overlap, so drawing costs a search per pixel, not a pass per span.

const LANE = 17;
const AXIS = 38;
const KINDS = { operators: "operators", runtime: "runtime calls", device: "", python: "Python calls" };

function hue(name) {
  let hash = 0;
  for (const letter of name.slice(0, 200)) hash = (hash * 31 + letter.charCodeAt(0)) % 9973;
  return `hsl(${hash % 360} 55% 72%)`;
}

class Timeline {
  constructor(packed, columns, texts) {
    Object.assign(this, columns, { packed, texts, colors: [], matches: null, python: false, picked: null });
    this.start = this.start_change;
    for (let index = 1; index < this.start.length; index++) this.start[index] += this.start[index - 1];
    this.end = this.duration.map((length, index) => this.start[index] + length);
    let offset = 0;
    const tracks = packed.tracks.map((track) => ({ ...track, lanes: track.lanes.map((length) => [offset, (offset += length)]) }));
    const place = (track) => (track.kind === "device" ? 0 : track.kind === "python" ? 2 : 1);
    this.tracks = tracks.sort((a, b) => place(a) - place(b) || a.label.localeCompare(b.label, "en", { numeric: true }));
    this.canvas = element("canvas", { tabindex: 0, role: "img", "aria-label": "Timeline" });
    this.content = element("div", {}, this.canvas);
    this.box = element("div", { id: "tracks", onscroll: () => this.draw() }, this.content);
    this.readout = element("div", { class: "readout", role: "status" });
    this.range = element("span", { id: "range", class: "muted" });
    // Python calls that were already running may begin long before anything else.
    const firsts = tracks.filter((track) => track.kind !== "python").flatMap((track) => track.lanes.map(([low]) => this.start[low]));
    this.whole = [firsts.reduce((least, ns) => Math.min(least, ns ?? least), packed.steps[0][1]), packed.end_ns];
    [this.from, this.to] = this.whole;
    this.layOut();
    this.listen();
  }

  layOut() {
    const shown = this.tracks.filter((track) => this.python || track.kind !== "python");
    const title = (track) => [track.label, KINDS[track.kind]].filter(Boolean).join(" · ");
    this.rows = shown.flatMap((track) => [title(track), ...track.lanes.filter(([low, high]) => high > low)]);
    const height = AXIS + LANE * this.rows.length + 6;
    this.content.style.height = `${height}px`;
    this.canvas.style.height = `${Math.min(height, 618)}px`;
    this.draw();
  }

  show(from, to) {
    const length = Math.min(Math.max(to - from, 100), Math.max(this.packed.end_ns, 100));
    this.from = Math.max(Math.min(from, this.packed.end_ns - length), 0);
    this.to = this.from + length;
    this.draw();
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    factor = Math.max(factor, 100 / (this.to - this.from));
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  pan(share) {
    const shift = share * (this.to - this.from);
    this.show(this.from + shift, this.to + shift);
  }

  highlight(words) {
    this.matches = words ? this.texts.map((name) => name.toLowerCase().includes(words.toLowerCase())) : null;
    this.draw();
  }

  timeAt(x) {
    return this.from + (x / this.canvas.clientWidth) * (this.to - this.from);
  }

  spanAt(event) {
    const row = event.offsetY > AXIS && this.rows[Math.floor((event.offsetY - AXIS + this.box.scrollTop) / LANE)];
    if (!Array.isArray(row)) return null;
    const index = firstPast(this.end, this.timeAt(event.offsetX - 1), ...row);
    return index < row[1] && this.start[index] <= this.timeAt(event.offsetX + 1) ? index : null;
  }

  describe(index) {
    const detail = this.texts[this.detail[index]];
    const facts = [`${time(this.duration[index] / 1000)} at ${(this.start[index] / 1e6).toFixed(3)} ms`, detail];
    this.readout.replaceChildren(element("b", {}, facts.filter(Boolean).join(" · ")), ` ${this.texts[this.name[index]]}`);
  }

  pick(index) {
    if (index == null) return;
    this.picked = index;
    this.describe(index);
    const length = this.to - this.from;
    if (this.end[index] <= this.from || this.start[index] >= this.to) this.show(this.start[index] - length / 2, this.start[index] + length / 2);
    this.draw();
  }

  // Left and right go along a lane; up and down to the span of the next lane at about the same time.
  move(event) {
    const lanes = this.rows.filter(Array.isArray);
    const at = lanes.findIndex(([low, high]) => this.picked !== null && low <= this.picked && this.picked < high);
    const lane = at < 0 ? lanes[0] : lanes[at + ({ ArrowUp: -1, ArrowDown: 1 }[event.key] ?? 0)];
    if (!lane || !/^(Arrow|Home|End)/.test(event.key)) return;
    event.preventDefault();
    const [low, high] = lane;
    const nearest = Math.min(firstPast(this.end, at < 0 ? this.from : this.start[this.picked], low, high), high - 1);
    this.pick(lane === lanes[at] ? low + moved(event, this.picked - low, high - low) : nearest);
    const y = this.rows.indexOf(lane) * LANE;
    this.box.scrollTop = Math.min(y, Math.max(this.box.scrollTop, y + AXIS + LANE - this.canvas.clientHeight));
  }

  listen() {
    const { canvas } = this;
    const onWheel = (event) => {
      if (event.shiftKey) return void (this.box.scrollTop += event.deltaY || event.deltaX);
      event.preventDefault();
      this.pan(event.deltaX / canvas.clientWidth);
      this.zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.002)), this.timeAt(event.offsetX));
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (event.buttons) {
        this.box.scrollTop -= event.movementY;
        this.pan(-event.movementX / canvas.clientWidth);
      } else if (this.spanAt(event) != null) this.describe(this.spanAt(event));
    };
    canvas.onclick = (event) => this.pick(this.spanAt(event));
    canvas.ondblclick = (event) => {
      const index = this.spanAt(event);
      if (index != null) this.show(this.start[index] - this.duration[index] / 10, this.end[index] + this.duration[index] / 10);
    };
    const keys = { w: () => this.zoom(0.7), s: () => this.zoom(1 / 0.7), a: () => this.pan(-0.2), d: () => this.pan(0.2) };
    canvas.onkeydown = (event) => (keys[event.key] ? keys[event.key]() : this.move(event));
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  // However many events ask for it, paint once a frame.
  draw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      if (this.canvas.isConnected) this.paint();
    });
  }

  paint() {
    const { pen, width, height } = painter(this.canvas);
    const x = (ns) => ((ns - this.from) / (this.to - this.from || 1)) * width;
    const [page, muted, line, ink] = ["page", "muted", "line", "ink"].map(cssColor);
    const first = Math.floor(this.box.scrollTop / LANE);
    this.rows.slice(first, first + Math.ceil(height / LANE)).forEach((row, index) => {
      const y = AXIS + (first + index) * LANE - this.box.scrollTop;
      if (Array.isArray(row)) return this.paintLane(pen, row, y, x, width, { line, muted, ink });
      Object.assign(pen, { fillStyle: page }).fillRect(0, y, width, LANE - 1);
      Object.assign(pen, { fillStyle: muted }).fillText(row, 4, y + LANE / 2);
    });
    Object.assign(pen, { fillStyle: cssColor("card") }).fillRect(0, 0, width, AXIS);
    for (const [ns, label] of ticks(this.from, this.to, width)) {
      Object.assign(pen, { fillStyle: muted }).fillRect(x(ns), 0, 1, 16);
      pen.fillText(label, x(ns) + 4, 9);
    }
    for (const [name, start, end] of this.packed.steps) {
      const [left, right] = [Math.max(x(start), 0), Math.min(x(end), width)];
      if (right <= left) continue;
      Object.assign(pen, { fillStyle: line }).fillRect(left, 19, right - left - 1, LANE);
      if (right - left > 60) Object.assign(pen, { fillStyle: ink }).fillText(`Step ${name}`, left + 4, 28);
    }
    this.range.textContent = `${time((this.to - this.from) / 1000)} shown`;
  }

  paintLane(pen, [low, high], y, x, width, colors) {
    const pixel = (this.to - this.from) / width;
    let index = firstPast(this.end, this.from, low, high);
    while (index < high && this.start[index] < this.to) {
      const name = this.name[index];
      const left = Math.floor(Math.max(x(this.start[index]), 0));
      const length = Math.max(Math.floor(Math.min(x(this.end[index]), width)) - left, 1);
      const isFaded = this.matches && !this.matches[name];
      pen.fillStyle = isFaded ? colors.line : (this.colors[name] ??= hue(this.texts[name]));
      pen.fillRect(left, y, length > 3 ? length - 1 : length, LANE - 1);
      if (index === this.picked) Object.assign(pen, { strokeStyle: colors.ink, lineWidth: 2 }).strokeRect(left, y + 1, length, LANE - 3);
      if (length > 30) {
        pen.fillStyle = isFaded ? colors.muted : "#1b2330";
        pen.fillText(this.texts[name].slice(0, (length - 6) / 6), left + 3, y + LANE / 2, length - 6);
      }
      index = firstPast(this.end, this.from + (left + length) * pixel, index + 1, high);
    }
  }
}

async function timelineView(worker) {
  const { timeline: packed, texts } = worker.drawings();
  const timeline = new Timeline(packed, await unpack(packed, "start_change", "duration", "name", "detail"), texts);
  const button = (label, onclick) => element("button", { onclick }, label);
  const ranges = [["Whole trace", ...timeline.whole], ...packed.steps.map(([name, ...range]) => [`Step ${name}`, ...range])];
  const onchange = (event) => timeline.show(...ranges[event.target.selectedIndex].slice(1));
  const togglePython = (event) => Object.assign(timeline, { python: event.target.checked }).layOut();
  const controls = element(
    "div",
    { class: "controls" },
    element("select", { "aria-label": "Go to", onchange }, ranges.map(([name]) => element("option", {}, name))),
    button("Zoom in", () => timeline.zoom(0.5)),
    button("Zoom out", () => timeline.zoom(2)),
    button("Reset", () => timeline.show(...timeline.whole)),
    element("input", { type: "search", placeholder: "Highlight", "aria-label": "Highlight", oninput: (event) => timeline.highlight(event.target.value) }),
    packed.tracks.some((track) => track.kind === "python")
      ? element("label", {}, element("input", { type: "checkbox", onchange: togglePython }), " Python calls")
      : null,
    timeline.range,
  );
  return [
    card(
      "Timeline",
      controls,
      timeline.box,
      timeline.readout,
      note("The wheel, or W and S, zooms. Dragging, or A and D, pans. A tap, or the arrow keys, picks a span, and a double click fits it."),
      packed.omitted ? note(`${count(packed.omitted)} spans shorter than ${time(packed.shortest_ns / 1000)} are left out of this page.`) : null,
      note(`For flow arrows and queries, open ${worker.path} in Perfetto. If it is damaged, torchvitals profile --perfetto FOLDER writes a clean copy.`),
    ),
  ];
}
