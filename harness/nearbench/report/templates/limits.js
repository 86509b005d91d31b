// The legend and the limits choose among the report's points. Everything else on the page follows that choice.
const payload = (element) => JSON.parse(element.querySelector("script").textContent);
const controls = document.querySelector("#controls");
const { points, mostSeries } = controls ? payload(controls) : { points: [] };
const NO_LIMITS = { recall: null, bytes: null, families: [], series: [] };
let limits = NO_LIMITS;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function isChosen(point, { recall, bytes, families, series }) {
  if (families.length && !families.includes(point.family)) return false;
  if (series.length && !series.includes(point.series)) return false;
  if (point.recall === null) return recall === null && bytes === null;
  return point.recall >= (recall ?? 0) && point.bytes <= (bytes ?? Infinity);
}

// The rows to show, by the rule in blocks.py.
function shown(rows, within = limits) {
  const firsts = new Map();
  return rows.filter(({ point = null, slot = null }) => {
    if (point !== null && !isChosen(points[point], within)) return false;
    if (slot !== null && !firsts.has(slot)) firsts.set(slot, point);
    return slot === null || firsts.get(slot) === point;
  });
}

const boxes = (name) => [...controls.querySelectorAll(`[name=${name}]`)];
const ticked = (name) => boxes(name).filter((box) => box.checked && !box.disabled).map((box) => box.value);
const numberIn = (input) => (input.value !== "" && input.validity.valid ? Number(input.value) : null);

// The kinds within an index are listed while the charts tell them apart, or when it alone is chosen.
function listKinds(families) {
  const chosen = boxes("series").filter((box) => !families.length || families.includes(box.dataset.family));
  const kinds = chosen.filter((box) => chosen.some((other) => other !== box && other.dataset.family === box.dataset.family));
  const isListed = kinds.length > 0 && (chosen.length <= mostSeries || families.length === 1);
  controls.querySelector(".series").hidden = !isListed;
  for (const box of boxes("series")) box.disabled = box.parentNode.hidden = !isListed || !kinds.includes(box);
}

const hasLimits = () => JSON.stringify(limits) !== JSON.stringify(NO_LIMITS);

function limitsInWords({ recall, bytes, families, series }) {
  const words = [];
  if (recall !== null) words.push(`recall of at least ${recall}`);
  if (bytes !== null) words.push(`at most ${bytes / 1e6} MB`);
  if (families.length) words.push(`only ${(series.length ? series : families).join(", ")}`);
  else if (series.length) words.push(`only ${series.join(", ")}`);
  return words.join("; ");
}

function stateInWords() {
  const { recall, memory } = controls.elements;
  if (!recall.validity.valid) return "recall is a share from 0 to 1, such as 0.95";
  if (!memory.validity.valid) return "memory is a number of megabytes, such as 500";
  if (!hasLimits()) return "every point is shown";
  const count = points.filter((point) => isChosen(point, limits)).length;
  return `${count} of ${points.length} points are shown (${limitsInWords(limits)})`;
}

function answerUnderLimits(aside) {
  const within = { ...limits, recall: limits.recall ?? Number(aside.dataset.usualRecall) };
  const alternatives = payload(aside).map(({ tag, text, code }) => ({ ...tag, text, code }));
  const parts = [element("strong", `Under your limits (${limitsInWords(within)})`)];
  for (const { text, code } of shown(alternatives, within).toSorted((a, b) => b.code.length - a.code.length)) {
    parts.push(element("p", text));
    if (code) parts.push(element("pre", code));
  }
  aside.querySelector("output").replaceChildren(...(hasLimits() ? parts : []));
  aside.hidden = !hasLimits();
}

function applyLimits() {
  const families = ticked("family");
  listKinds(families);
  const megabytes = numberIn(controls.elements.memory);
  const before = JSON.stringify(limits);
  limits = {
    recall: numberIn(controls.elements.recall),
    bytes: megabytes === null ? null : Math.round(megabytes * 1e6),
    families,
    series: ticked("series"),
  };
  controls.elements.state.value = stateInWords();
  if (JSON.stringify(limits) === before) return;
  document.querySelectorAll(".alternatives").forEach(answerUnderLimits);
  for (const block of document.querySelectorAll(".without-limits")) block.hidden = hasLimits();
  dispatchEvent(new Event("limits"));
}

if (controls) {
  controls.oninput = applyLimits;
  controls.onsubmit = (event) => event.preventDefault();
  // A reset, and a browser's Back, fill the boxes after their event, and send no other.
  controls.onreset = () => void setTimeout(applyLimits);
  addEventListener("pageshow", () => setTimeout(applyLimits));
  controls.querySelector("details").open = matchMedia("(min-width: 700px) and (min-height: 600px)").matches;
  // So that a link or the keyboard never lands behind the bar.
  new ResizeObserver(() => {
    document.documentElement.style.scrollPaddingTop = `${controls.offsetHeight + 8}px`;
  }).observe(controls);
}
