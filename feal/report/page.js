const collator = new Intl.Collator("en", { numeric: true });

// Cells without a value go last, whichever way a column is sorted.
function compare(first, second, direction) {
  const rank = (cell) => ("key" in cell.dataset ? 0 : cell.textContent === "–" ? 2 : 1);
  if (rank(first) !== rank(second)) return rank(first) - rank(second);
  if (rank(first) === 0) return direction * (first.dataset.key - second.dataset.key);
  return direction * collator.compare(first.textContent, second.textContent);
}

for (const heading of document.querySelectorAll("thead th")) {
  heading.addEventListener("click", () => {
    const before = heading.getAttribute("aria-sort");
    const ascending = before ? before === "descending" : heading.classList.contains("text");
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    body.append(...[...body.rows].sort((a, b) => compare(cell(a), cell(b), ascending ? 1 : -1)));
  });
}
