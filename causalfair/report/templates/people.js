function listPeople({ idHeading, ids, reasons, columns, others, flagged, audited }) {
  const MOST_PRINTED = 2000;
  const MOST_NAMED = 20;
  const MOST_WORDS_IN_NAME = 6;
  const MOST_LETTERS_IN_FILE_NAME = 36; // of each piece
  const byId = (id) => document.getElementById(id);
  const form = byId("filters");
  const table = byId("people");
  const turners = document.querySelectorAll("[data-turn]");
  const groups = columns[0];
  const lower = (text) => text.toLowerCase();
  const number = (count) => count.toLocaleString("en");
  const people = (count) => (count === 1 ? "1 person" : `${number(count)} people`);
  const textOf = (column, i) => (column.texts ? column.texts[i] : column.levels[column.values[i]]);
  const everyone = ids.map((_, i) => i);
  const opened = new Set();
  let matches = everyone;
  let filters = [];
  let start = 0;

  // A spelling of an id leads to its rows in the list, of which someone not flagged has none.
  function indexIds(spell) {
    const known = new Map();
    ids.forEach((id, i) => {
      if (!known.has(spell(id))) known.set(spell(id), { id, rows: [] });
      known.get(spell(id)).rows.push(i);
    });
    for (const id of others ?? []) {
      if (!known.has(spell(id))) known.set(spell(id), { id, rows: [] });
    }
    return (text) => known.get(spell(text));
  }
  const [exactId, looseId] = [(id) => id, (id) => lower(id).trim().replace(/\s+/g, " ")].map(indexIds);

  // The words of a name, without case, accents or punctuation.
  const wordsOf = (text) => lower(text).normalize("NFD").replace(/\p{M}/gu, "").match(/[\p{L}\p{N}]+/gu) ?? [];
  const namesOf = (level) => [level, ...level.split(" / ")];
  const SAME_NAME = [
    (level, text) => namesOf(level).some((name) => lower(name) === lower(text)),
    (level, text) => namesOf(level).some((name) => wordsOf(name).join("") === wordsOf(text).join("")),
    (level, text) => wordsOf(text).every((word) => wordsOf(level).includes(word)),
  ];

  // The id or the groups that a text names. A looser spelling is tried only if no closer one fits.
  function named(text, spellings) {
    const person = exactId(text) ?? looseId(text);
    if (person) return person;
    // Without letters, "-1" and "1" would pass for the same name.
    for (const same of /\p{L}/u.test(text) ? spellings : spellings.slice(0, 1)) {
      const levels = groups.levels.filter((level) => same(level, text));
      if (levels.length) return { levels, rows: everyone.filter((i) => levels.includes(textOf(groups, i))) };
    }
  }

  // Reads a pasted list. Names may hold spaces, so the longest run of words that names someone wins.
  function readSearch(wanted) {
    const whole = named(wanted, SAME_NAME);
    if (whole) return [whole];
    const items = [];
    for (const piece of wanted.split(/[,;\t\n]/)) {
      const words = piece.split(/\s+/).filter(Boolean);
      let afterUnknown = false; // unknown words in a row are one name, unless they have digits
      while (words.length) {
        let item;
        let size = Math.min(words.length, MOST_WORDS_IN_NAME) + 1;
        while (!item && --size) {
          const text = words.slice(0, size).join(" ");
          item = named(text, SAME_NAME.slice(0, 2)) ?? named(text.replace(/^["'“#[(]+|["'”\]).]+$/g, ""), []);
        }
        const text = words.splice(0, size || 1).join(" ");
        if (!item && afterUnknown && !/\d/.test(text)) items.at(-1).unknown += ` ${text}`;
        else items.push(item ?? { unknown: text, rows: [] });
        afterUnknown = !item && !/\d/.test(text);
      }
    }
    return items.length ? items : [{ unknown: wanted, rows: [] }];
  }

  function quotedList(texts) {
    const distinct = [...new Set(texts)];
    const shown = distinct.slice(0, MOST_NAMED).map((text) => `“${text}”`).join(", ");
    return distinct.length > MOST_NAMED ? `${shown} and ${number(distinct.length - MOST_NAMED)} more` : shown;
  }

  function aboutPeople(found, one, several) {
    const names = [...new Set(found.map((item) => item.id))];
    if (!names.length) return "";
    if (names.length === 1) return `The person with id ${quotedList(names)} ${one}.`;
    return `The people with ids ${quotedList(names)} ${several}.`;
  }

  function aboutUnknown(texts) {
    if (!texts.length) return "";
    const list = quotedList(texts);
    if (ids.length < flagged) return `Nobody in this list has the id ${list}. The list is not whole, so they may still be flagged.`;
    if (!others) return `Nobody with the id ${list} is flagged. This page cannot tell whether they are in the data.`;
    return `${list} ${new Set(texts).size > 1 ? "are" : "is"} not in the data: no group has that name, and none of the ${people(audited)} audited has that id.`;
  }

  // The rows that a search means, what a reader may conclude, and whether anyone is not flagged.
  function lookUp(wanted) {
    if (!wanted) return [everyone, "", false];
    const items = readSearch(wanted);
    const persons = items.filter((item) => "id" in item);
    const clear = persons.filter((item) => !item.rows.length);
    const levels = items.flatMap((item) => item.levels ?? []);
    const unknown = items.flatMap((item) => item.unknown ?? []);
    const rows = new Set(items.flatMap((item) => item.rows));
    const similar = unknown.length === items.length ? everyone.filter((i) => lower(ids[i]).includes(lower(wanted))) : [];
    const sentences = [
      aboutPeople(persons.filter((item) => item.rows.length), "is flagged", "are flagged"),
      aboutPeople(clear, "is in the data and is not flagged", "are in the data and are not flagged"),
      levels.length && `The search is read as the ${new Set(levels).size > 1 ? "groups" : "group"} ${quotedList(levels)}.`,
      aboutUnknown(unknown),
      similar.length && "Flagged people whose id contains it are listed.",
    ];
    const maybeClear = (unknown.length > 0 && !others) || (levels.length > 0 && !rows.size);
    const found = similar.length ? similar : everyone.filter((i) => rows.has(i));
    return [found, sentences.filter(Boolean).join(" "), clear.length > 0 || maybeClear];
  }

  function filter() {
    const wanted = form.elements.search.value.trim();
    const [found, meaning, notFlagged] = lookUp(wanted);
    byId("not-flagged").hidden = !notFlagged;
    matches = found;
    filters = wanted ? [`search “${wanted.length > 200 ? `${wanted.slice(0, 200)}…` : wanted}”`] : [];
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
    if (!byId(`why-${i}`)) cell.append(Object.assign(document.createElement("p"), { textContent: `Main reasons: ${reasons[i]}.` }));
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
    for (const button of turners) {
      button.setAttribute("aria-disabled", button.dataset.turn < 0 ? from === 0 : from + size >= matches.length);
    }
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

  function turn(button) {
    const from = start + button.dataset.turn * form.elements.size.value;
    if (from < 0 || from >= matches.length) return;
    start = from;
    show();
    remember();
    // From below the list, the new rows start out of sight.
    if (byId("after-list").contains(button)) {
      byId("before-list").focus({ preventScroll: true });
      byId("count").scrollIntoView();
    }
  }

  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  // A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
  const asText = (text) => quoted(/^\s*[=+\-@]/.test(text) ? `'${text}` : text);

  // Figures are as the page writes them. Each row says where it came from, since rows get copied.
  function download() {
    const title = document.querySelector("h1").textContent;
    const facts = [...document.querySelectorAll("header dl > div")].map((fact) => [...fact.children].map((part) => part.textContent));
    const audit = [title, ...facts.map((fact) => fact.join(": "))].join("; ");
    const header = [idHeading, ...columns.map((column) => column.heading), "reasons", "audit", "filter"].map(asText);
    const origin = [audit, filters.join(", ") || "none"].map(asText);
    const field = (column, i) => (column.texts ? quoted(column.texts[i]) : asText(textOf(column, i)));
    const rows = matches.map((i) => [asText(ids[i]), ...columns.map((column) => field(column, i)), asText(reasons[i]), ...origin]);
    const text = [header, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
    const href = URL.createObjectURL(new Blob([`\ufeff${text}`], { type: "text/csv" }));
    const { Model = "", Date: date = "" } = Object.fromEntries(facts);
    const pieces = [title, Model, date, ...(filters.length ? filters : ["all flagged"])];
    const name = pieces.map((piece) => [...wordsOf(piece).join("-")].slice(0, MOST_LETTERS_IN_FILE_NAME).join(""));
    Object.assign(document.createElement("a"), { href, download: `${name.filter(Boolean).join("_")}.csv` }).click();
  }

  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("clear").addEventListener("click", () => (form.reset(), update()));
  byId("download").addEventListener("click", download);
  turners.forEach((button) => button.addEventListener("click", () => turn(button)));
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
