function listPeople({ idHeading, ids, columns, others, flagged, audited }) {
  const MOST_PRINTED = 2000;
  const byId = (id) => document.getElementById(id);
  const form = byId("filters");
  const table = byId("people");
  const groups = columns[0];
  const lower = (text) => text.toLowerCase();
  const number = (count) => count.toLocaleString("en");
  const people = (count) => (count === 1 ? "1 person" : `${number(count)} people`);
  const textOf = (column, i) => (column.texts ? column.texts[i] : column.levels[column.values[i]]);
  const everyone = ids.map((_, i) => i);
  const lowerIds = ids.map(lower);
  const unflagged = new Set(others);
  const lowerUnflagged = new Map((others ?? []).map((id) => [lower(id), id]));
  const opened = new Set();
  let matches = everyone;
  let filters = [];
  let start = 0;

  // Whom a search means, and what a reader may conclude from it.
  function lookUp(wanted) {
    if (!wanted) return [everyone, ""];
    const low = lower(wanted);
    const spellings = [
      [(i) => ids[i] === wanted, unflagged.has(wanted) ? wanted : undefined],
      [(i) => lowerIds[i] === low, lowerUnflagged.get(low)],
    ];
    for (const [same, other] of spellings) {
      const found = everyone.filter(same);
      if (found.length) return [found, `The person with id “${ids[found[0]]}” is flagged.`];
      if (other !== undefined) {
        return [[], `The person with id “${other}” is in the data and is not flagged.`];
      }
    }
    const named = groups.levels.map((name) => [name, ...name.split(" / ")].map(lower).includes(low));
    if (named.includes(true)) {
      return [everyone.filter((i) => named[groups.values[i]]), `“${wanted}” is read as a group.`];
    }
    const similar = everyone.filter((i) => lowerIds[i].includes(low));
    let meaning = `“${wanted}” is not in the data: it is no group, and none of the ${people(audited)} audited has that id.`;
    if (ids.length < flagged) {
      meaning = `Nobody in this list has the id “${wanted}”. The list is not whole, so they may still be flagged.`;
    } else if (!others) {
      meaning = `Nobody with the id “${wanted}” is flagged. This page cannot tell whether they are in the data.`;
    }
    return [similar, meaning + (similar.length ? " Flagged people whose id contains it are listed." : "")];
  }

  function filter() {
    const wanted = form.elements.search.value.trim();
    const [found, meaning] = lookUp(wanted);
    matches = found;
    filters = wanted ? [`search “${wanted}”`] : [];
    columns.forEach((column, c) => {
      const level = form.elements[`filter${c}`]?.value;
      if (!level) return;
      matches = matches.filter((i) => column.values[i] === Number(level));
      filters.push(`${column.heading} “${column.levels[level]}”`);
    });
    const hidden = found.length && !matches.length ? " The other filters hide them." : "";
    byId("lookup").textContent = meaning && meaning + hidden;
    const [key, sign] = form.elements.order.value.split(" ");
    if (key) {
      const words = new Intl.Collator("en", { numeric: true });
      const values = columns[key]?.values;
      const compare = values ? (a, b) => values[a] - values[b] : (a, b) => words.compare(ids[a], ids[b]);
      matches = [...matches].sort((a, b) => sign * compare(a, b));
    }
  }

  function explanation(i) {
    const row = Object.assign(document.createElement("tr"), { className: "explanation" });
    const cell = Object.assign(row.insertCell(), { colSpan: columns.length + 1 });
    cell.append(document.importNode((byId(`why-${i}`) ?? byId("unexplained")).content, true));
    cell.querySelectorAll("table").forEach(labelCells);
    return row;
  }

  function rowsOf(i) {
    const row = Object.assign(document.createElement("tr"), { className: "person" });
    const label = row.appendChild(Object.assign(document.createElement("th"), { scope: "row" }));
    const button = label.appendChild(document.createElement("button"));
    button.textContent = ids[i] || "(no id)";
    button.setAttribute("aria-expanded", opened.has(i));
    button.addEventListener("click", () => {
      if (opened.delete(i)) row.nextSibling.remove();
      else row.after(explanation(i)), opened.add(i);
      button.setAttribute("aria-expanded", opened.has(i));
    });
    for (const column of columns) {
      Object.assign(row.insertCell(), { textContent: textOf(column, i), className: column.texts ? "number" : "" });
    }
    return opened.has(i) ? [row, explanation(i)] : [row];
  }

  function show(from = start, size = Number(form.elements.size.value)) {
    const shown = matches.slice(from, from + size);
    table.tBodies[0].replaceChildren(...shown.flatMap(rowsOf));
    table.hidden = !shown.length;
    labelCells(table);
    const all = `${people(ids.length)} ${ids.length < flagged ? "listed" : "flagged"}`;
    const count = filters.length ? `${number(matches.length)} of the ${all} match: ${filters.join(", ")}.` : `No filter: ${all}.`;
    const part = ` Rows ${number(from + 1)} to ${number(from + shown.length)} are shown.`;
    byId("count").textContent = count + (shown.length < matches.length ? part : "");
    // A button that is really disabled would drop the keyboard's focus.
    byId("previous").setAttribute("aria-disabled", from === 0);
    byId("next").setAttribute("aria-disabled", from + size >= matches.length);
  }

  // The choices live in the history entry, so going back restores them and no address holds an id.
  function remember() {
    history.replaceState({ start, choices: [...new FormData(form)] }, "");
  }

  function update() {
    start = 0;
    filter();
    show();
    remember();
  }

  function turn(pages) {
    const from = start + pages * form.elements.size.value;
    if (from < 0 || from >= matches.length) return;
    start = from;
    show();
    remember();
  }

  // A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
  const quoted = (text) => `"${(/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;

  function download() {
    const header = [idHeading, ...columns.map((column) => column.heading)].map(quoted);
    const field = (column, i) => (column.texts ? (column.values[i] ?? "") : quoted(textOf(column, i)));
    const rows = matches.map((i) => [quoted(ids[i]), ...columns.map((column) => field(column, i))]);
    const text = [header, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob([`\ufeff${text}`], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "flagged.csv" }).click();
  }

  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("clear").addEventListener("click", () => (form.reset(), update()));
  byId("download").addEventListener("click", download);
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  addEventListener("hashchange", remember);
  addEventListener("beforeprint", () => show(0, MOST_PRINTED));
  addEventListener("afterprint", () => show());

  for (const [name, value] of history.state?.choices ?? []) {
    if (form.elements[name]) form.elements[name].value = value;
  }
  if (!form.elements.size.value) form.reset();
  filter();
  start = history.state?.start < matches.length ? history.state.start : 0;
  show();
  byId("without-script").remove();
  byId("list").hidden = false;
}

const peopleData = document.getElementById("people-data");
if (peopleData) listPeople(JSON.parse(peopleData.textContent));
