const columns = data.columns, MOST_ROWS = 300;
const heads = [...document.querySelectorAll("#states th")], search = document.getElementById("search");
const chosen = document.getElementById("chosen");
const lowered = columns.state.map(label => label.toLowerCase());
const collator = new Intl.Collator("en", { numeric: true });
const order = columns.state.map((_, row) => row);

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

function stateButton(row) {
  const button = element("button", columns.state[row], "name state");
  button.dataset.row = row;
  return button;
}

function toPlaces(number, places) {
  if (places > 10) return number.toPrecision(3);
  const unit = 10 ** -places, decimals = Math.max(places, 0);
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return (Math.round(number / unit) * unit + 0).toLocaleString("en", digits);
}

function asPercent(share, places) {
  const text = toPlaces(100 * share, places), unit = 10 ** -places;
  if (share > 0 && Number(text) === 0) return `<${toPlaces(unit, places)}%`;
  if (share < 1 && Number(text) === 100) return `>${toPlaces(100 - unit, places)}%`;
  return `${text}%`;
}

function figure(key, row, after = "") {
  const number = columns[key][row], places = columns.places[row];
  if (number === null || (key !== "value" && columns.lower[row] === columns.upper[row])) return "";
  if (data.isChance) return asPercent(number, Math.max(places, 0));
  const text = toPlaces(number, places);
  return (text.startsWith("-") ? "−" : "") + data.affixes[0] + text.replace(/^-/, "") + after;
}

function cellText(key, row) {
  const cell = columns[key][row];
  if (key === "note" || cell === null) return cell ?? "";
  if (key === "visits") return toPlaces(cell, 0);
  return key === "imputed" ? asPercent(cell, 0) : figure(key, row);
}

function drawTable() {
  const wanted = search.value.trim().toLowerCase(), rows = order.filter(row => lowered[row].includes(wanted));
  const exact = rows.findIndex(row => lowered[row] === wanted);
  if (exact >= MOST_ROWS) rows.unshift(...rows.splice(exact, 1));
  const body = document.querySelector("#states tbody");
  body.replaceChildren();
  for (const row of rows.slice(0, MOST_ROWS)) {
    const line = body.insertRow();
    for (const head of heads) {
      const cell = Object.assign(line.insertCell(), { className: head.className }), key = head.dataset.key;
      cell.append(key === "state" ? stateButton(row) : cellText(key, row));
    }
  }
  // The table is one stop for the Tab key, and the arrow keys move within it.
  body.querySelectorAll("button").forEach((button, place) => { button.tabIndex = place ? -1 : 0; });
  const held = order.length < data.total ? ` (this page holds the ${toPlaces(order.length, 0)} most visited)` : "";
  const first = rows.length > MOST_ROWS ? `The first ${MOST_ROWS} of ` : "";
  document.getElementById("shown").textContent =
    `${first}${toPlaces(rows.length, 0)} state${rows.length === 1 ? "" : "s"}${held}`;
}

function sortBy(head) {
  const cells = columns[head.dataset.key], isText = head.className === "text";
  const ascending = head.hasAttribute("aria-sort") ? head.getAttribute("aria-sort") === "descending" : isText;
  for (const other of heads) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const compare = isText ? collator.compare : (a, b) => a - b, sign = ascending ? 1 : -1;
  order.sort((a, b) => cells[a] === null || cells[b] === null
    ? (cells[a] === null) - (cells[b] === null) : sign * compare(cells[a], cells[b]));
  drawTable();
}

function listNeighbours(side, row, edge, edgeName) {
  const { counts, rows, shares } = data.flows[side], units = data.flows.units;
  const first = counts.slice(0, row).reduce((sum, count) => sum + count, 0);
  const entries = rows.slice(first, first + counts[row]).map((other, at) => [stateButton(other), shares[first + at]]);
  if (edge) entries.push([element("i", edgeName), edge]);
  entries.sort((a, b) => b[1] - a[1]);
  const rest = units - entries.reduce((sum, entry) => sum + entry[1], 0);
  if (entries.length && rest > entries.length) entries.push([element("i", "elsewhere"), rest]);
  chosen.querySelector(`.${side} ul`).replaceChildren(...entries.map(([name, share]) => {
    const item = document.createElement("li");
    item.style.setProperty("--share", `${100 * share / units}%`);
    item.append(name, element("span", asPercent(share / units, share < units / 10 ? 1 : 0)));
    return item;
  }));
}

function choose(row) {
  const interval = figure("lower", row) && `${figure("lower", row)} to ${figure("upper", row)}, `;
  chosen.querySelector("h3").textContent = columns.state[row];
  chosen.querySelector("b").textContent = figure("value", row, data.affixes[1]) || "no value";
  chosen.querySelector("small").textContent = `${interval}from ${toPlaces(columns.visits[row], 0)} visits`;
  for (const side of chosen.querySelectorAll(".from, .to")) side.hidden = !data.flows;
  if (!data.flows) return;
  listNeighbours("from", row, data.flows.starts[row], "starts here");
  listNeighbours("to", row, data.flows.ends[row], "ends");
}

for (const lever of document.querySelectorAll(".lever")) {
  const stops = JSON.parse(lever.dataset.stops), slider = lever.querySelector("input");
  const places = [".change", ".moved", "output b", "output small"].map(selector => lever.querySelector(selector));
  const show = () => {
    stops[slider.value].forEach((text, at) => { places[at].textContent = text; });
    slider.setAttribute("aria-valuetext", stops[slider.value][0]);
  };
  slider.addEventListener("input", show);
  show();
}

document.addEventListener("click", event => {
  const button = event.target.closest("button.state");
  if (!button) return;
  const isInTable = button.closest("#states");
  choose(Number(button.dataset.row));
  if (!isInTable) chosen.focus({ preventScroll: true });
  chosen.scrollIntoView({ block: "nearest" });
});
document.querySelector("#states tbody").addEventListener("keydown", event => {
  const line = event.target.closest("tr");
  const next = { ArrowDown: line.nextElementSibling, ArrowUp: line.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button").focus();
});
for (const head of heads) head.addEventListener("click", () => sortBy(head));
search.addEventListener("input", drawTable);
sortBy(heads.find(head => head.dataset.key === "visits"));
choose(0);
