// A chart is drawn when it comes near the screen, so that a long report opens and changes at once.
const MOST_FOR_SVG = 400;
const ERRORS_ONLY = 1;
const LEGEND_COLUMN_PX = 260;
const charts = new Map();
for (const section of document.querySelectorAll(".charts")) {
  const { specs, points: rows } = payload(section);
  section.querySelectorAll(".chart").forEach((place, position) => {
    const spec = specs[position];
    charts.set(place, { spec, rows: spec.data?.values ?? rows, isStale: true, drawing: Promise.resolve() });
  });
}

async function redraw(place, chart, embedded) {
  embedded?.finalize();
  const rows = shown(chart.rows);
  if (!rows.length) {
    place.replaceChildren(element("p", "No point in this chart meets the limits."));
    return null;
  }
  const spec = structuredClone({ width: "container", ...chart.spec, data: { values: rows } });
  spec.config.legend.columns = Math.max(1, Math.floor(place.clientWidth / LEGEND_COLUMN_PX));
  spec.config.axis.labelLimit = place.clientWidth / 3;
  if (spec.usermeta?.hasPageLegend) {
    for (const layer of spec.layer) Object.values(layer.encoding).forEach((channel) => channel.legend &&= null);
  }
  const renderer = rows.length > MOST_FOR_SVG ? "canvas" : "svg";
  // A layer that is empty, such as the bars of a crowded chart, would get a warning.
  const drawn = await vegaEmbed(place, spec, { actions: false, renderer, logLevel: ERRORS_ONLY });
  // A finger cannot hover, so its tap shows the tooltip. A mouse's click opens the point.
  drawn.view.addEventListener("pointerup", (event, item) => {
    if (event.pointerType !== "mouse") setTimeout(() => drawn.view.tooltip()(null, event, item, item?.tooltip), 50);
    else if (item?.tooltip && "point" in item.datum) openPoint(item.datum.point);
  });
  return drawn;
}

function draw(place) {
  const chart = charts.get(place);
  if (!chart.isStale) return;
  chart.isStale = false;
  chart.drawing = chart.drawing.then((embedded) => redraw(place, chart, embedded));
}

const nearScreen = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) draw(target);
}, { root: document, rootMargin: "2500px" });

function watchCharts() {
  nearScreen.disconnect();
  for (const [place, chart] of charts) {
    chart.isStale = true;
    nearScreen.observe(place);
  }
}

watchCharts();
addEventListener("limits", watchCharts);
addEventListener("beforeprint", () => {
  if (controls) controls.querySelector("details").open = true;
  for (const place of charts.keys()) draw(place);
});
