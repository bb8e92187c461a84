// Model text reaches the page through textContent only.
const byId = (name) => document.getElementById(`replay-${name}`);
const replays = JSON.parse(byId("data").textContent);
const slider = byId("pass");
const NONE = -1;
const PLAY_MILLISECONDS = 12000;
const COLOURS = { new: "#e69f00", flipped: "#0072b2", remasked: "#cc79a7", replaced: "#009e73", "": "#ddd" };
let timer = null;
let panels = [];

// The tokens after each pass, from the changes that each pass made. Row 0 is before the first.
function unfold(changes, length) {
  const rows = [new Int32Array(length).fill(NONE)];
  for (const pass of changes) {
    rows.push(rows.at(-1).slice());
    for (const [at, token] of pass) rows.at(-1)[at] = token;
  }
  return rows;
}

// What a pass did at a position: its classes, the token to show, and the token that it had before.
function state({ canvas, top }, pass, at) {
  const before = Math.max(0, pass - 1);
  const [was, is, topWas, topIs] = [canvas[before], canvas[pass], top[before], top[pass]].map((row) => row[at]);
  const flipped = topWas !== NONE && topIs !== NONE && topWas !== topIs;
  if (was !== NONE && is === NONE) return { kinds: ["remasked"], token: was };
  if (was !== NONE) return was === is ? { kinds: [""], token: is } : { kinds: ["replaced"], token: is, old: was };
  const kinds = [is !== NONE ? "new" : topIs !== NONE ? "guess" : "unseen"];
  const token = is !== NONE ? is : topIs;
  return flipped ? { kinds: [...kinds, "flipped"], token, old: topWas } : { kinds, token };
}

// A piece keeps each byte that is only part of a character as a lone surrogate, from U+DC80 up.
const ENDS_INSIDE_CHARACTER = /[\u{dc80}-\u{dcff}]$/u;
const STARTS_INSIDE_CHARACTER = /^[\u{dc80}-\u{dcbf}]/u;
// A character of several tokens is drawn as the first of these kinds that one of its tokens has.
const PRECEDENCE = ["remasked", "replaced", "guess", "new", ""];
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

function joined(pieces) {
  const bytesOf = (char) => (ENDS_INSIDE_CHARACTER.test(char) ? [char.charCodeAt(0) - 0xdc00] : [...encoder.encode(char)]);
  const bytes = Uint8Array.from([...pieces.join("")].flatMap(bytesOf));
  return decoder.decode(bytes).replaceAll("\ufffd", "◌");
}

// Each position's text. Of the positions that share a character, one gets it and the others none.
function texts(states, pieceOf) {
  const pieces = states.map(({ token }) => (token === NONE ? "░" : pieceOf[token]));
  const groups = [];
  pieces.forEach((piece, at) => {
    const continues = at > 0 && STARTS_INSIDE_CHARACTER.test(piece) && ENDS_INSIDE_CHARACTER.test(pieces[at - 1]);
    if (continues) groups.at(-1).push(at);
    else groups.push([at]);
  });
  const rank = (at) => PRECEDENCE.indexOf(states[at].kinds[0]);
  const shown = pieces.map(() => "");
  for (const group of groups) {
    const holder = group.reduce((best, at) => (rank(at) < rank(best) ? at : best));
    shown[holder] = joined(group.map((at) => pieces[at]));
  }
  return shown;
}

function timeline(rows, length) {
  const picture = Object.assign(element("canvas"), { width: length, height: Number(slider.max) });
  const context = picture.getContext("2d");
  for (let pass = 1; pass < rows.canvas.length; pass++) {
    for (let at = 0; at < length; at++) {
      const kind = state(rows, pass, at).kinds.find((name) => name in COLOURS);
      if (kind === undefined) continue;
      context.fillStyle = COLOURS[kind];
      context.fillRect(at, pass - 1, 1, 1);
    }
  }
  picture.setAttribute("role", "img");
  picture.setAttribute("aria-label", "What each pass did at each position");
  picture.addEventListener("click", (event) => {
    slider.value = Math.ceil((event.offsetY / picture.clientHeight) * slider.max);
    show();
  });
  return picture;
}

function panel(decode) {
  const rows = { canvas: unfold(decode.canvas, decode.length), top: unfold(decode.top, decode.length) };
  const [article, status, text] = [element("article"), element("p"), element("pre")];
  const [map, cursor] = [element("div", "", "timeline"), element("div", "", "cursor")];
  map.append(timeline(rows, decode.length), cursor);
  article.append(element("h3", decode.label), element("small", decode.note), map, status, text);
  // The answer is given apart where the canvas does not spell it.
  const answer = element("div", "", "answer");
  if (decode.answer !== null) answer.append(element("small", "The final answer"), element("pre", decode.answer));
  article.append(answer);

  function update(wanted) {
    const pass = Math.min(wanted, decode.canvas.length);
    const states = Array.from({ length: decode.length }, (_, at) => state(rows, pass, at));
    if (wanted > pass) states.forEach((own) => (own.kinds = own.token === NONE ? ["unseen"] : [""]));
    const shown = texts(states, decode.pieces);
    answer.hidden = pass < decode.canvas.length;
    text.replaceChildren(
      ...states.map(({ kinds, old }, at) => {
        const span = element("span", shown[at], kinds.join(" "));
        span.title = `Position ${at}` + (old === undefined ? "" : `, before: ${joined([decode.pieces[old]])}`);
        return span;
      }),
    );
    const counts = ["new", "flipped", "remasked", "replaced"]
      .map((kind) => [states.filter((own) => own.kinds.includes(kind)).length, kind])
      .filter(([count]) => count)
      .map((pair) => pair.join(" "));
    const doing = ["Decoding", ...counts].join(", ");
    status.textContent = pass === decode.canvas.length ? decode.summary : doing;
    cursor.style.top = `${(100 * wanted) / slider.max}%`;
  }
  return { article, update };
}

function show() {
  byId("count").textContent = `${slider.value} of ${slider.max}`;
  for (const { update } of panels) update(Number(slider.value));
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  if (slider.value === slider.max) slider.value = 0;
  byId("play").textContent = "Pause";
  timer = setInterval(() => {
    slider.stepUp();
    show();
    if (slider.value === slider.max) pause();
  }, Math.min(500, PLAY_MILLISECONDS / slider.max));
}

function choose() {
  const replay = replays[byId("choice").selectedIndex];
  pause();
  byId("prompt").textContent = replay.prompt;
  slider.max = Math.max(...replay.decodes.map((decode) => decode.canvas.length));
  slider.value = 1;
  panels = replay.decodes.map(panel);
  byId("panels").replaceChildren(...panels.map(({ article }) => article));
  show();
}

byId("choice").addEventListener("change", choose);
byId("play").addEventListener("click", () => (timer ? pause() : play()));
slider.addEventListener("input", show);
choose();
