const payload = (element) => JSON.parse(element.querySelector("script").textContent);

// A click on any legend shows the same indexes in every chart of its section.
const SHOWN = "shown_store";
function linkLegends(views) {
  const state = (view) => JSON.stringify(view.data(SHOWN));
  const linked = views.filter((view) => SHOWN in view.getState({ data: () => true, signals: () => false }).data);
  for (const view of linked) {
    view.addDataListener(SHOWN, () => {
      for (const other of linked.filter((other) => state(other) !== state(view))) {
        other.data(SHOWN, JSON.parse(state(view))).runAsync();
      }
    });
  }
}

// Charts are drawn as they come near the screen, so that a long report opens at once.
const drawer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    drawer.unobserve(target);
    const { specs, points } = payload(target);
    const drawings = [...target.querySelectorAll(".chart")].map((chart, position) => {
      const spec = { data: { values: structuredClone(points) }, width: "container", ...specs[position] };
      spec.config.legend.columns = Math.max(1, Math.floor(chart.clientWidth / 260));
      return vegaEmbed(chart, spec, { actions: false, renderer: points.length > 400 ? "canvas" : "svg" });
    });
    Promise.all(drawings).then((drawn) => linkLegends(drawn.map(({ view }) => view)));
  }
}, { rootMargin: "2500px" });
document.querySelectorAll(".charts").forEach((section) => drawer.observe(section));

for (const form of document.querySelectorAll(".chooser")) {
  // The choices come ranked, with their ties. Only the reader's limits are applied here.
  const choices = payload(form);
  const answer = () => {
    const cap = form.memory.value === "" ? Infinity : Math.round(form.memory.value * 1e6);
    const allowed = (choice) => choice.recall >= form.recall.value && choice.bytes <= cap;
    const best = (objective) => {
      const first = choices[objective].find(allowed);
      const tied = first.ties.map((place) => choices[objective][place]).find(allowed);
      return `By ${objective}: ${first.name} (${first.figures})${tied ? `; tied with ${tied.name}` : ""}`;
    };
    const output = form.querySelector("output");
    if (!form.recall.validity.valid) output.textContent = "Recall is a share from 0 to 1, such as 0.95.";
    else if (!choices.throughput.some(allowed)) output.textContent = "No measured point meets these limits.";
    else output.textContent = Object.keys(choices).reverse().map(best).join("\n");
  };
  // On Back, a browser fills the boxes again after this script has run, and sends no input event.
  addEventListener("pageshow", () => setTimeout(answer));
  form.oninput = answer;
  form.onsubmit = (event) => event.preventDefault();
  answer();
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.onclick = () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...body.rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return [cell.dataset.value ? Number(cell.dataset.value) : cell.textContent, row];
    });
    keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b)));
    body.replaceChildren(...keyed.map(([, row]) => row));
  };
}
