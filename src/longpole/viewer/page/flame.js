// The flame graph. Frames are buttons, so that keys and screen readers reach them.
import { data, duration, element, input, showTip } from "longpole/data.js";

const ROW = 18;
const NARROWEST = 0.004;
const NARROWEST_WITH_TEXT = 0.02;
const ROOT = -1;

/** @type {Map<number, number[]>} */
const children = new Map();
data.flame.forEach(([parent], node) => {
  if (!children.has(parent)) children.set(parent, []);
  children.get(parent)?.push(node);
});

export function showFlameGraph() {
  for (const radio of document.querySelectorAll("input[name=measure]")) {
    radio.addEventListener("change", () => draw(ROOT));
  }
  draw(ROOT);
}

/** @param {number} node @returns {number} */
function time(node) {
  if (node !== ROOT)
    return data.flame[node][Number(input("input[name=measure]:checked").value)] ?? 0;
  return (children.get(ROOT) ?? []).reduce((sum, child) => sum + time(child), 0);
}

/** @param {number} top */
function draw(top) {
  const [whole, shown] = [time(ROOT), time(top)];
  const frames = [];
  const stack = [{ node: top, left: 0, depth: 0 }];
  for (let next = stack.pop(); next; next = stack.pop()) {
    const { node, depth } = next;
    const frame = frameOf(node, whole);
    if (time(node) < NARROWEST_WITH_TEXT * shown) frame.textContent = "";
    frame.style.cssText = `left: ${100 * next.left}%; width: ${(100 * time(node)) / shown}%; top: ${depth * ROW}px`;
    frame.onclick = () => {
      draw(node !== top ? node : (data.flame[node]?.[0] ?? ROOT));
      element("#frames button").focus({ preventScroll: true });
    };
    frames.push({ frame, depth });
    let left = next.left;
    for (const child of (children.get(node) ?? []).toSorted((a, b) => time(b) - time(a))) {
      if (time(child) > NARROWEST * shown) stack.push({ node: child, left, depth: depth + 1 });
      left += time(child) / shown;
    }
  }
  element("#frames").replaceChildren(...frames.map(({ frame }) => frame));
  element("#frames").style.height =
    `${(1 + Math.max(...frames.map(({ depth }) => depth))) * ROW}px`;
}

/** @param {number} node @param {number} whole */
function frameOf(node, whole) {
  const [name, kind] = node === ROOT ? ["everything", "gap"] : data.names[data.flame[node][1]];
  const frame = document.createElement("button");
  const details = `${name}\n${duration(time(node))}, ${((100 * time(node)) / (whole || 1)).toFixed(1)}%`;
  frame.className = kind;
  frame.textContent = name;
  frame.setAttribute("aria-label", details);
  frame.tabIndex = time(node) > whole / 50 ? 0 : -1;
  frame.onpointermove = (event) => showTip(details, event);
  frame.onpointerleave = (event) => showTip(null, event);
  return frame;
}
