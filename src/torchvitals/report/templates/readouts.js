// The figures behind a chart or a bar, for a mouse, a finger and a keyboard alike.

const tip = document.getElementById("tip");

function showTip(x, y, ...content) {
  tip.replaceChildren(...content);
  tip.hidden = false;
  tip.style.left = "0";
  tip.style.left = `${x + 16 + tip.offsetWidth < innerWidth ? x + 14 : Math.max(0, x - 14 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(0, Math.min(y + 12, innerHeight - tip.offsetHeight - 4))}px`;
}

function hideTip() {
  tip.hidden = true;
  document.querySelector(".picked")?.classList.remove("picked");
}

// Where a key moves a position among `count`; null for any other key.
function moved(event, position, count) {
  const target = { ArrowLeft: position - 1, ArrowRight: position + 1, Home: 0, End: count - 1 }[event.key];
  if (target === undefined) return null;
  event.preventDefault();
  return Math.max(0, Math.min(count - 1, target));
}

// A bar has `data-parts`, takes the focus as a whole, and each of its children has its figures as a title.
function pick(part) {
  hideTip();
  if (!part) return;
  const { left, width, bottom } = part.getBoundingClientRect();
  part.classList.add("picked");
  showTip(left + width / 2, bottom - 8, part.title);
}

document.addEventListener("click", (event) => event.target.matches("[data-parts] > *") && pick(event.target));
document.addEventListener("focusin", (event) => event.target.matches("[data-parts]") && pick(event.target.firstElementChild));
document.addEventListener("focusout", hideTip);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") hideTip();
  if (!event.target.matches("[data-parts]")) return;
  const parts = [...event.target.children];
  const index = moved(event, parts.findIndex((part) => part.matches(".picked")), parts.length);
  if (index !== null) pick(parts[index]);
});
