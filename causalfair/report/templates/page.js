// A narrow screen shows each row as a card, where every cell repeats its heading.
function labelCells(table) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const row of table.tBodies[0].rows) {
    if (row.cells.length !== headings.length) continue;
    headings.forEach((heading, i) => (row.cells[i].dataset.heading = heading));
  }
  // Only a very long word may break, so that it cannot push a column out of reach.
  for (const row of table.rows) {
    for (const cell of row.cells) {
      cell.classList.toggle("long", /[^\s-]{16}/.test(cell.textContent) && cell.colSpan === 1);
      cell.classList.toggle("wordy", cell.textContent.length > 30 || /[^\s-]{13}/.test(cell.textContent));
    }
  }
  table.classList.add("cards");
}
document.querySelectorAll("table").forEach(labelCells);

// A picture that must scroll says so, and takes the keyboard's focus.
const pictures = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const wider = target.scrollWidth > target.clientWidth + 1;
    target.parentElement.querySelector(".wider").hidden = !wider;
    if (wider) target.tabIndex = 0;
    else target.removeAttribute("tabindex");
  }
});
document.querySelectorAll(".picture").forEach((picture) => pictures.observe(picture));
