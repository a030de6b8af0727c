// Makes each column heading a button that sorts its table, and says when part of a table is hidden.
for (const table of document.querySelectorAll("table[id^='table-']")) {
  const box = table.parentElement;
  new ResizeObserver(() => {
    const hidden = [
      box.scrollHeight > box.clientHeight + 1 && `down for all ${table.tBodies[0].rows.length} rows`,
      box.scrollWidth > box.clientWidth + 1 && "sideways for more columns",
    ].filter(Boolean);
    box.nextElementSibling.firstElementChild.textContent = hidden.length ? `Scroll ${hidden.join(", and ")}.` : "";
  }).observe(box);

  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, index) => {
    const isText = heading.classList.contains("text");
    const valueOf = (row) => {
      const cell = row.cells[index];
      if (!cell || cell.classList.contains("absent")) return NaN;
      const text = cell.textContent.trim();
      if (isText) return text;
      return text.startsWith("never") ? Infinity : parseFloat(text.replaceAll(",", "").replaceAll("−", "-"));
    };
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const wasAscending = heading.ariaSort ? heading.ariaSort === "ascending" : !isText;
      const sign = wasAscending ? -1 : 1;
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      heading.ariaSort = wasAscending ? "descending" : "ascending";
      const rows = [...table.tBodies[0].rows].sort((first, second) => {
        const [a, b] = [first, second].map(valueOf);
        // Rows with no value stay last in either direction.
        if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);
        return sign * (isText ? a.localeCompare(b, "en", { numeric: true }) : (a > b) - (a < b));
      });
      table.tBodies[0].append(...rows);
    });
  });
}
