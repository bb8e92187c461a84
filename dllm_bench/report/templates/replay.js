// Model text reaches the page through textContent only.
const byId = (name) => document.getElementById(`replay-${name}`);
const replays = JSON.parse(byId("data").textContent);
const slider = byId("pass");
const UNSEEN = -1;
const PLAY_MILLISECONDS = 12000;
let timer = null;

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function topTokens(decode, pass) {
  const top = decode.tokens.map(() => UNSEEN);
  for (const [at, token] of decode.changes.slice(0, pass).flat()) top[at] = token;
  return top;
}

function panel(decode, pass) {
  const top = topTokens(decode, pass);
  const canvas = element("pre", "");
  decode.tokens.forEach((token, at) => {
    const committedIn = decode.commitPass[at] + 1;
    if (committedIn > 0 && committedIn <= pass) {
      const text = at === decode.answerTokens ? "∎" : decode.pieces[token];
      canvas.append(element("span", text, committedIn === pass ? "new" : ""));
    } else if (top[at] === UNSEEN) {
      canvas.append(element("span", "░", "unseen"));
    } else {
      canvas.append(element("span", decode.pieces[top[at]] || "∎", "guess"));
    }
  });
  const needed = decode.changes.length;
  const verdict = decode.correct === null ? "" : decode.correct ? ", right" : ", wrong";
  const padding = decode.passes > needed ? ` (${decode.passes} with the padding)` : "";
  const state = pass >= needed ? `Done in ${needed} passes${padding}${verdict}` : "Decoding";
  const article = element("article", "");
  article.append(element("h3", decode.method), element("p", state), canvas);
  return article;
}

function show() {
  const pass = Number(slider.value);
  const { decodes } = replays[byId("choice").selectedIndex];
  byId("count").textContent = `${pass} of ${slider.max}`;
  byId("panels").replaceChildren(...decodes.map((decode) => panel(decode, pass)));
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
  slider.max = Math.max(...replay.decodes.map((decode) => decode.changes.length));
  slider.value = 1;
  show();
}

byId("choice").addEventListener("change", choose);
byId("play").addEventListener("click", () => (timer ? pause() : play()));
slider.addEventListener("input", show);
choose();
