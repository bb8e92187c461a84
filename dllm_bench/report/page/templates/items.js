// Model text reaches the page through textContent only.
const { pool, cells } = JSON.parse(document.getElementById("items-data").textContent);
const dialog = document.getElementById("items");
const lookUp = (numbers) => numbers.map((number) => pool[number]);

// A list of labelled texts. One that is empty is left out.
function facts(pairs) {
  const list = element("dl");
  for (const [label, text] of pairs) if (text) list.append(element("dt", label), element("dd", text));
  return list;
}

function onceButton(label, action) {
  const button = element("button", label);
  button.addEventListener("click", () => {
    button.remove();
    action();
  });
  return button;
}

// A long prompt is folded to its end, where the question follows the solved examples.
function promptView(text) {
  const view = element("div");
  const box = view.appendChild(element("pre", text, "prompt"));
  requestAnimationFrame(() => {
    if (box.scrollHeight <= box.clientHeight) return;
    box.scrollTop = box.scrollHeight;
    const label = `Show the whole prompt (${[...text].length} characters)`;
    view.prepend(onceButton(label, () => box.classList.add("whole")));
  });
  return view;
}

function answerView(fields, index) {
  const [heading, text, extracted, detail, error] = lookUp(fields);
  const view = element("article");
  view.append(element("h3", `${index ? "Against " : ""}${heading}`));
  if (error) view.append(element("pre", error, "error"));
  if (text !== null) view.append(text.trim() ? element("pre", text) : element("p", "The answer is empty.", "error"));
  view.append(facts([["Extracted", extracted], ["Grader's detail", detail]]));
  return view;
}

function itemView(fields, index) {
  const [name, outcome, paragraphs, expected, answers] = lookUp(fields);
  const view = element("details", "", ["lost", "gained", "wrong", "right"].includes(outcome) ? outcome : "");
  view.appendChild(element("summary")).append(element("bdi", name), `: ${outcome}`);
  function fill() {
    if (view.children.length > 1) return;
    const prompt = lookUp(paragraphs).join("");
    const panels = element("div", "", "panels");
    panels.append(...lookUp(answers).map(answerView));
    view.append(prompt && promptView(prompt), facts([["Expected", expected]]), panels);
  }
  // A cell can have thousands of items, so each is filled in when it is opened.
  view.addEventListener("toggle", fill);
  view.firstChild.addEventListener("click", fill);
  view.open = index === 0;
  if (view.open) fill();
  return view;
}

// One of several cells lists its items only on request, so that all their summaries are in view.
function cellView({ title, summary, runs, items }, isAlone) {
  const view = element("section");
  view.append(element("h2", title), element("p", summary), element("small", `Stored in ${runs.join(", ")}`));
  const list = () => lookUp(items).forEach((fields, index) => view.append(itemView(fields, index)));
  if (isAlone) list();
  else view.append(onceButton("Show the items", list));
  return view;
}

// A mean over tasks links to a cell for each task.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-items]");
  if (!link) return;
  event.preventDefault();
  const numbers = link.dataset.items.split(" ");
  const views = numbers.map((number) => cellView(cells[number], numbers.length === 1));
  document.getElementById("items-body").replaceChildren(...views);
  dialog.showModal();
  dialog.scrollTop = 0;
});
