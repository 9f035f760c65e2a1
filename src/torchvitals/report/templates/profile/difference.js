// Two profiles side by side, per step, with the largest change first.

const { before, after } = DATA.difference;

function change(us) {
  return element("span", { class: us > 0 ? "worse" : us < 0 && "better" }, `${us > 0 ? "+" : ""}${time(us)}`);
}

const SIDES = [["A", "before", time], ["B", "after", time], ["Change", "change", change]];

function changes(title, name, figures, showName = text) {
  const rows = DATA.difference[name];
  const columns = [["Name", "name", showName], ...SIDES, ["Calls A", "calls_before", count], ["Calls B", "calls_after", count]];
  const flat = (key) => rows.map((row) => ({ name: row.name, ...row[key], calls_before: row.calls.before, calls_after: row.calls.after }));
  const choices = figures
    .filter(([, key]) => rows.some((row) => row[key].before || row[key].after))
    .map(([label, key]) => [label, () => table(flat(key), columns, { sort: "change", magnitude: true })]);
  return choices.length ? [card(`${title}, per step`, chooser("Time", choices))] : [];
}

const activities = DATA.activities
  .map(([key, name]) => ({ name, before: before.breakdown_us[key], after: after.breakdown_us[key] }))
  .filter((row) => row.before || row.after)
  .map((row) => ({ ...row, change: row.after - row.before }));

document.getElementById("view").replaceChildren(
  card(
    "Mean step",
    stackedBars(DATA.activities, [["A", before.breakdown_us], ["B", after.breakdown_us]]),
    table(activities, [["Activity", "name", text], ...SIDES], { sort: "change", magnitude: true }),
  ),
  ...changes("Operators", "operators", [["Self device", "self_device_us"], ["Self host", "self_host_us"]]),
  ...changes("Kernels", "kernels", [["Total", "total_us"]]),
  ...changes("Modules", "modules", [["Forward device", "device_us"], ["Forward host", "host_us"]], tail),
);
