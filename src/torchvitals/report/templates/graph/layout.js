// A layered, left-to-right layout of nested groups.
//
// Each open group is laid out by itself, innermost first, and is then one box to its parent. An edge is cut into a link
// for each group that it passes through. It crosses a border at a port and a column in a lane; both are shared by the
// edges of one source, and both take up room, so that no edge runs over a box.

const SPACE = { column: 30, box: 12, lane: 7, padding: 12, header: 24 };
const MAX_LANES = 20000; // in one group; its longest edges then go straight

// Gives each shown node x, y, width and height, and each edge its points.
function layOut(graph, edges, measure) {
  const sheets = new Map();
  const sheetOf = (group) => sheets.get(group) ?? sheets.set(group, new Sheet(group)).get(group);
  for (const edge of edges) edge.links = edge.saved ? [] : cut(edge, sheetOf);
  (function arrange(group) {
    const sheet = sheetOf(group);
    for (const { node } of sheet.boxes.values()) node.open ? arrange(node) : Object.assign(node, measure(node));
    sheet.arrange(group.parent ? measure(group).width : 0);
  })(graph.root);
  (function position(group, x, y) {
    Object.assign(group, { x, y });
    if (group.open) for (const box of sheetOf(group).boxes.values()) position(box.node, x + box.x, y + box.y);
  })(graph.root, 0, 0);
  for (const edge of edges) edge.points = route(edge);
}

function cut({ from, to }, sheetOf) {
  const leaving = [], entering = [];
  let tail = from, head = to, tailPort = null, headPort = null;
  while (tail.parent !== head.parent) {
    if (tail.depth >= head.depth) {
      const sheet = sheetOf(tail.parent), port = sheet.port(sheet.exits, from);
      leaving.push(sheet.link(from, sheet.boxes.get(tail), tailPort, port, null));
      [tail, tailPort] = [tail.parent, port];
    } else {
      const sheet = sheetOf(head.parent), port = sheet.port(sheet.entries, from);
      entering.unshift(sheet.link(from, port, null, sheet.boxes.get(head), headPort));
      [head, headPort] = [head.parent, port];
    }
  }
  const sheet = sheetOf(tail.parent);
  return [...leaving, sheet.link(from, sheet.boxes.get(tail), tailPort, sheet.boxes.get(head), headPort), ...entering];
}

// Pairs of points: an edge runs level within a pair, and curves from one pair to the next.
function route({ from, to, links }) {
  const level = (x1, x2, y) => [{ x: x1, y }, { x: x2, y }];
  const points = level(from.x + from.width, from.x + from.width, from.y + from.height / 2);
  for (const { sheet, tail, tailPort, lanes, head, headPort } of links) {
    const { x, y } = sheet.group;
    if (tail.node) points.push(...level(x + tail.x + tail.width, x + tail.columnEnd, y + anchor(tail, tailPort)));
    for (const stop of head.node ? lanes : [...lanes, head]) points.push(...level(x + stop.x, x + stop.columnEnd, y + stop.y));
    if (headPort) points.push(...level(x + head.x, x + head.x, y + anchor(head, headPort)));
  }
  return [...points, ...level(to.x, to.x, to.y + to.height / 2)];
}

function anchor(slot, port) {
  return slot.y + (port ? port.y : slot.height / 2);
}

// The inside of one open group. A slot is a box, a port or a lane.
class Sheet {
  constructor(group) {
    this.group = group;
    this.slots = [];
    this.links = new Map();
    this.entries = new Map();
    this.exits = new Map();
    this.boxes = new Map(group.children.filter((node) => node.shown === node).map((node) => [node, this.slot(node)]));
  }

  slot(node = null) {
    const slot = { id: this.slots.length, node, rank: 0, y: 0, width: 0, height: 0, before: [], after: [] };
    this.slots.push(slot);
    return slot;
  }

  port(side, source) {
    return side.get(source) ?? side.set(source, this.slot()).get(source);
  }

  link(source, tail, tailPort, head, headPort) {
    const key = `${source.id} ${tail.id} ${head.id}`;
    if (!this.links.has(key)) this.links.set(key, { sheet: this, source, tail, tailPort, head, headPort, lanes: [] });
    return this.links.get(key);
  }

  arrange(leastWidth) {
    for (const box of this.boxes.values()) Object.assign(box, { width: box.node.width, height: box.node.height });
    const columns = Array.from({ length: this.rank() + 1 }, () => []);
    this.addLanes();
    for (const slot of this.slots) columns[slot.rank].push(slot);
    for (const column of columns) settle(column, "before");
    for (let sweep = 0; sweep < 3; sweep++) {
      for (const column of [...columns].reverse()) settle(column, "after");
      for (const column of columns) settle(column, "before");
    }
    const top = this.slots.reduce((y, slot) => Math.min(y, slot.y), Infinity);
    const margin = SPACE.padding + (this.group.parent ? SPACE.header : 0);
    let x = 0, bottom = margin;
    columns.forEach((column, rank) => {
      if (rank === columns.length - 1) x = Math.max(x - (column.length ? 0 : SPACE.column - SPACE.padding), leastWidth);
      const columnEnd = x + column.reduce((width, slot) => Math.max(width, slot.width), 0);
      for (const slot of column) {
        Object.assign(slot, { x, columnEnd, y: slot.y - top + margin });
        bottom = Math.max(bottom, slot.y + slot.height);
      }
      if (rank < columns.length - 1) x = columnEnd + (column.length ? SPACE.column : SPACE.padding);
    });
    Object.assign(this.group, { width: x, height: bottom + SPACE.padding });
  }

  // Each box goes one column after its last source; one with no source, just before its first reader.
  // Returns the last column, that of the exits.
  rank() {
    const boxes = [...this.boxes.values()].sort((a, b) => a.node.start - b.node.start);
    const readers = new Map(boxes.map((box) => [box, []])), waiting = new Map(boxes.map((box) => [box, 0]));
    for (const { tail, head } of this.links.values()) {
      if (!tail.node || !head.node) continue;
      readers.get(tail).push(head);
      waiting.set(head, waiting.get(head) + 1);
    }
    const order = new Set(), entered = new Set([...this.links.values()].map((link) => link.head));
    const release = (first) => {
      for (const queue = [first]; queue.length; ) {
        const box = queue.pop();
        order.add(box);
        box.rank ||= 1;
        for (const reader of readers.get(box).filter((other) => !order.has(other))) {
          reader.rank = Math.max(reader.rank, box.rank + 1);
          if (waiting.set(reader, waiting.get(reader) - 1).get(reader) === 0) queue.push(reader);
        }
      }
    };
    boxes.filter((box) => !waiting.get(box)).forEach(release);
    for (const box of boxes) if (!order.has(box)) release(box); // closed groups can form a cycle: the earliest goes first
    for (const box of [...order].reverse()) {
      const isFeeder = !entered.has(box) && readers.get(box).length;
      if (isFeeder) box.rank = readers.get(box).reduce((rank, reader) => Math.min(rank, reader.rank - 1), Infinity);
    }
    const last = boxes.reduce((rank, box) => Math.max(rank, box.rank), 0) + 1;
    for (const port of this.exits.values()) port.rank = last;
    return last;
  }

  addLanes() {
    const lanes = new Map(), span = (link) => link.head.rank - link.tail.rank;
    const join = (tail, tailPort, head, headPort) => {
      tail.after.push({ slot: head, port: headPort, ownPort: tailPort });
      head.before.push({ slot: tail, port: tailPort, ownPort: headPort });
    };
    for (const link of [...this.links.values()].sort((a, b) => span(a) - span(b))) {
      if (span(link) < 1 || (span(link) > 1 && lanes.size + span(link) > MAX_LANES)) continue;
      let [previous, port] = [link.tail, link.tailPort];
      for (let rank = link.tail.rank + 1; rank < link.head.rank; rank++) {
        const key = `${link.source.id} ${rank}`;
        if (!lanes.has(key)) {
          lanes.set(key, Object.assign(this.slot(), { rank }));
          join(previous, port, lanes.get(key), null);
        }
        [previous, port] = [lanes.get(key), null];
        link.lanes.push(previous);
      }
      join(previous, port, link.head, link.headPort);
    }
  }
}

// Move a column's slots as near as they can get to their neighbours on one side, without overlapping.
function settle(column, side) {
  for (const slot of column) {
    const pulls = slot[side].map(({ slot: other, port, ownPort }) => anchor(other, port) - anchor(slot, ownPort));
    slot.wish = slot.y + pulls.reduce((sum, pull) => sum + pull, 0) / (pulls.length || 1);
  }
  // Slots that nothing is tied to, such as the passes, keep the order in which they ran.
  const centre = (slot) => (slot.before.length || slot.after.length ? slot.wish + slot.height / 2 : Number.MAX_VALUE);
  column.sort((a, b) => centre(a) - centre(b) || a.id - b.id);
  // Slots that would overlap are pooled into a block, which sits at the mean of their wishes.
  const blocks = [];
  let offset = 0;
  column.forEach((slot, index) => {
    slot.offset = offset;
    offset += slot.height + (slot.node || column[index + 1]?.node ? SPACE.box : SPACE.lane);
    let block = { count: 1, sum: slot.wish - slot.offset };
    while (blocks.length && blocks.at(-1).sum / blocks.at(-1).count > block.sum / block.count) {
      const above = blocks.pop();
      block = { count: above.count + block.count, sum: above.sum + block.sum };
    }
    blocks.push(block);
  });
  let next = 0;
  for (const { count, sum } of blocks) for (const slot of column.slice(next, (next += count))) slot.y = sum / count + slot.offset;
}
