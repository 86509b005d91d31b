// One point's details: its figures, and the queries that it served worst.
function neighbourTable(caption, rows) {
  const cells = (tag, texts) => element("tr", ...texts.map((text) => element(tag, text)));
  const body = rows.map(({ id, distance }) => cells("td", [id, String(Number(distance.toPrecision(4)))]));
  return element("table", element("caption", caption), cells("th", ["Id", "Distance"]), ...body);
}

function badQuery({ id, found, wanted, lost, instead }, place) {
  const summary = element("summary", `Query ${id}: found ${found} of its ${wanted} true neighbours`);
  const tables = [neighbourTable(lost.length < wanted - found ? `The nearest ${lost.length} that it lost` : "Lost", lost)];
  if (instead.length) tables.push(neighbourTable("Returned instead", instead));
  return Object.assign(element("details", summary, element("div", ...tables)), { open: place === 0 });
}

function openPoint(number) {
  const { title, figures, recall, worst } = points[number];
  const parts = [element("h3", title), element("p", figures)];
  if (worst.length) {
    const ids = "Ids are those of the source's id column, or else its row numbers from 0.";
    parts.push(element("h4", "The queries that it served worst"), ...worst.map(badQuery), element("p", ids));
  } else if (recall !== null) {
    parts.push(element("p", recall >= 1 ? "It lost no neighbour." : "Run the same command again to see its worst queries."));
  }
  const dialog = document.querySelector("#point");
  dialog.querySelector("div").replaceChildren(...parts);
  dialog.showModal();
}

addEventListener("click", ({ target }) => {
  if (target.matches(".opener")) openPoint(target.closest("tr").dataset.point);
});
