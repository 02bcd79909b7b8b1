// Sort a table by the clicked column: by `data-value` where cells have one, and otherwise by text in natural order.
const collator = new Intl.Collator("en", { numeric: true });

function compareCells(first, second) {
  return "value" in first.dataset
    ? first.dataset.value - second.dataset.value
    : collator.compare(first.textContent.trim(), second.textContent.trim());
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.closest("th");
    const body = header.closest("table").tBodies[0];
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const cell of header.parentElement.cells) cell.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const column = header.cellIndex;
    body.append(...[...body.rows].sort((a, b) => sign * compareCells(a.cells[column], b.cells[column])));
  });
}
