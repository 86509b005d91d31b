// Tables follow the limits, and sort by any column.
for (const body of document.querySelectorAll("tbody.follows-limits")) {
  // Kept in their first order, which is that of merit, however the reader sorts them.
  const rows = [...body.rows].map((row) => ({ row, point: row.dataset.point, slot: row.dataset.slot }));
  addEventListener("limits", () => {
    const toShow = new Set(shown(rows));
    for (const each of rows) each.row.hidden = !toShow.has(each);
  });
}

const naturally = new Intl.Collator("en", { numeric: true }).compare;
const byValue = (a, b) => (typeof a === "string" ? naturally(a, b) : a - b);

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
    keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * byValue(a, b));
    body.replaceChildren(...keyed.map(([, row]) => row));
  };
}

// In a narrow window these rows are cards, and each cell shows its column's name.
for (const table of document.querySelectorAll("table.cards")) {
  const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = names[cell.cellIndex];
}
