for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => {
    const body = header.closest("table").tBodies[0];
    const sign = header.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.parentNode.children) other.ariaSort = null;
    header.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = row => row.cells[header.cellIndex].textContent;
    const number = row => Number(text(row).replaceAll(",", ""));
    const blank = row => ["", "-"].includes(text(row));
    const rows = [...body.rows];
    const numeric = rows.every(row => blank(row) || !isNaN(number(row)));
    const order = (a, b) => numeric ? number(a) - number(b) : text(a).localeCompare(text(b));
    body.append(...rows.sort((a, b) => blank(a) - blank(b) || sign * order(a, b)));
  });
}
