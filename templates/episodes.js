// Lists episodes a page at a time. Their text only ever enters the page as text nodes.
(() => {
  const PAGE = 25;
  const MOST_COLUMNS = 6;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("episode-data").textContent);
  const text = (place) => data.texts[place];
  const columns = data.columns.map(text);
  const episodes = data.episodes.map(([id, status, values, turns, error]) => (
    { id: text(id), status, values: values.map(text), turns, error: text(error) }
  ));
  const views = {
    episodes: {
      head: ["Episode", "Status", ...columns.slice(0, MOST_COLUMNS)],
      rows: episodes.map((one) => ({ opens: [one], cells: [one.id, one.status, ...one.values] })),
    },
    pairs: {
      head: ["Episode", "Beside", "Difference"],
      rows: data.pairs.map(([left, right, how]) => (
        { opens: [episodes[left], episodes[right]], cells: [episodes[left].id, episodes[right].id, text(how)] }
      )),
    },
  };
  let view = views.episodes;
  let matching = view.rows;
  let start = 0;

  function make(tag, className, ...children) {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  }

  function turn([speaker, said]) {
    const kind = text(speaker).endsWith(" replies") ? "turn reply" : "turn";
    return make("div", kind, make("b", "", text(speaker)), make("pre", "", text(said)));
  }

  function pane(episode) {
    const facts = [["status", episode.status], ["error", episode.error]]
      .concat(columns.map((name, at) => [name, episode.values[at]]))
      .filter(([, value]) => value !== "")
      .flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)]);
    const shown = make("div", "pane", make("h3", "", make("code", "", episode.id)), make("dl", "", ...facts));
    if (episode.turns === null) {
      shown.append(make("p", "quiet", "This transcript did not fit in the page. The journal holds it."));
    } else if (episode.turns.length === 0) {
      shown.append(make("p", "quiet", "There is no transcript for this episode."));
    }
    for (const one of episode.turns ?? []) shown.append(turn(one));
    return shown;
  }

  function tableRow({ opens, cells }) {
    const opener = make("button", "link", cells[0]);
    opener.addEventListener("click", () => {
      byId("panes").replaceChildren(...opens.map(pane));
      byId("viewer").showModal();
      byId("viewer").scrollTop = 0;
    });
    const rest = cells.slice(1, view.head.length).map((cell) => make("td", "", cell));
    return make("tr", "", make("td", "", opener), ...rest);
  }

  function draw() {
    const shown = matching.slice(start, start + PAGE);
    byId("listing").replaceChildren(
      make("thead", "", make("tr", "", ...view.head.map((name) => make("th", "", name)))),
      make("tbody", "", ...shown.map(tableRow)),
    );
    byId("position").textContent = shown.length
      ? `${start + 1} to ${start + shown.length} of ${matching.length}`
      : "Nothing matches.";
    byId("earlier").disabled = start === 0;
    byId("later").disabled = start + PAGE >= matching.length;
  }

  function filter() {
    const wanted = byId("filter").value.toLowerCase().split(/\s+/);
    matching = view.rows.filter((row) => {
      row.searched ??= row.cells.join(" ").toLowerCase();
      return wanted.every((word) => row.searched.includes(word));
    });
    start = 0;
    draw();
  }

  for (const name of Object.keys(views)) {
    byId(`show-${name}`).addEventListener("click", () => {
      view = views[name];
      for (const other of Object.keys(views)) byId(`show-${other}`).setAttribute("aria-pressed", other === name);
      filter();
    });
  }
  byId("show-pairs").hidden = data.pairs.length === 0;
  byId("filter").addEventListener("input", filter);
  byId("earlier").addEventListener("click", () => { start -= PAGE; draw(); });
  byId("later").addEventListener("click", () => { start += PAGE; draw(); });
  byId("close").addEventListener("click", () => byId("viewer").close());
  draw();
})();
