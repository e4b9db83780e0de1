for (const header of document.querySelectorAll(".rows th")) {
  header.addEventListener("click", () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = header.closest("table").tBodies[0];
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
      // Empty cells stay at the end in both directions.
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
      if (a.dataset.number && b.dataset.number) return sign * (a.dataset.number - b.dataset.number);
      return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    });
    body.append(...rows);
  });
}
