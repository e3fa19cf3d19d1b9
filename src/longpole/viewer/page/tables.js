// Sorting and searching the tables, which are plain HTML without this.

const FEWEST_FOR_SEARCH = 12;

export function enhanceTables() {
  for (const table of document.querySelectorAll("table")) {
    table.querySelectorAll("th").forEach((heading, column) => {
      if (!heading.textContent) return;
      const button = document.createElement("button");
      button.append(...heading.childNodes);
      button.onclick = () => sort(table, heading, column);
      heading.append(button);
    });
    if (table.tBodies[0].rows.length >= FEWEST_FOR_SEARCH) addSearch(table);
  }
}

/** @param {HTMLTableElement} table @param {HTMLElement} heading @param {number} column */
function sort(table, heading, column) {
  const isNumeric = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const descends = before ? before === "ascending" : isNumeric;
  for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
  const rows = [...table.tBodies[0].rows].sort((a, b) => {
    const [first, second] = descends
      ? [b.cells[column], a.cells[column]]
      : [a.cells[column], b.cells[column]];
    if (isNumeric) return Number(first.dataset.value ?? 0) - Number(second.dataset.value ?? 0);
    return (first.textContent ?? "").localeCompare(second.textContent ?? "", "en", {
      numeric: true,
    });
  });
  table.tBodies[0].append(...rows);
}

/** @param {HTMLTableElement} table */
function addSearch(table) {
  const holder = /** @type {HTMLElement} */ (table.closest(".table"));
  const search = Object.assign(document.createElement("input"), {
    type: "search",
    placeholder: "Filter",
  });
  search.setAttribute("aria-label", `Filter: ${holder.dataset.title}`);
  search.oninput = () => {
    for (const row of table.tBodies[0].rows) {
      const whole = row.querySelector(".name > :not(i)")?.getAttribute("title") ?? "";
      row.hidden = !`${row.textContent} ${whole}`
        .toLowerCase()
        .includes(search.value.toLowerCase());
    }
  };
  holder.prepend(search);
}
