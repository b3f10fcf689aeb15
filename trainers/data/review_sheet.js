// The review sheet. Each face's `choice` is all the state; shots follow from where they start.

const { format, reels } = JSON.parse(document.querySelector("#facts").textContent);
let unsaved = false;

const copy = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const keptOf = (faces) => faces.filter((face) => face.choice.keep).length;
const pairsOf = (shot) => keptOf(shot) * Math.max(keptOf(shot) - 1, 0);

function shotsOf(reel) {
  const shots = [];
  for (const face of reel.faces) {
    if (face.choice.starts || !shots.length) shots.push([]);
    shots.at(-1).push(face);
  }
  return shots;
}

function showTotals() {
  const faces = reels.flatMap((reel) => reel.faces);
  const shots = reels.flatMap(shotsOf).filter(pairsOf);
  const pairs = shots.reduce((sum, shot) => sum + pairsOf(shot), 0);
  const characters = new Set(shots.map((shot) => shot[0].choice.character)).size;
  document.querySelector("#totals").value =
    `${keptOf(faces)} of ${faces.length} faces, ${shots.length} shots, ` +
    `${pairs} pairs, ${characters} characters`;
}

function choose(faces, choice) {
  for (const face of faces) Object.assign(face.choice, choice);
  unsaved = true;
  showTotals();
}

// A change redraws only the shots that it touches, so the page keeps its place and its focus.
function shotView(shot) {
  const view = Object.assign(copy("shot"), { shot });
  const [name, all, join] = [".character", ".all", ".join"].map((s) => view.querySelector(s));
  const faces = shot.map((face, index) => {
    const cell = copy("face");
    const [split, keep] = cell.children;
    keep.querySelector("img").src = face.thumbnail.split("/").map(encodeURIComponent).join("/");
    keep.title = keep.lastChild.textContent = face.sure ? face.label : `unsure: ${face.label}`;
    keep.onclick = () => mark([face], !face.choice.keep);
    split.onclick = () => {
      choose([face], { starts: true, character: shot[0].choice.character });
      const rest = shotView(shot.slice(index));
      view.replaceWith(shotView(shot.slice(0, index)), rest);
      rest.querySelector(".join").focus();
    };
    return cell;
  });

  function mark(some, keep) {
    choose(some, { keep });
    refresh();
  }

  function refresh() {
    shot.forEach((face, index) => (faces[index].lastElementChild.ariaPressed = face.choice.keep));
    all.textContent = keptOf(shot) ? "Drop all" : "Keep all";
    view.querySelector("output").value = `${pairsOf(shot)} pairs`;
  }

  name.value = shot[0].choice.character;
  name.onchange = () => {
    name.value = name.value.trim() || shot[0].choice.character;
    choose(shot, { character: name.value });
  };
  all.onclick = () => mark(shot, !keptOf(shot));
  join.hidden = reels.some((reel) => reel.faces[0] === shot[0]);
  join.onclick = () => {
    const above = view.previousElementSibling;
    choose(shot, { starts: false, character: above.shot[0].choice.character });
    const joined = shotView([...above.shot, ...shot]);
    above.replaceWith(joined);
    view.remove();
    joined.querySelectorAll(".split")[above.shot.length].focus();
  };
  view.querySelector(".faces").append(...faces);
  refresh();
  return view;
}

document.querySelector("#save").onclick = () => {
  const all = reels.flatMap((reel) => reel.faces.map((face) => [face.name, face.choice]));
  const file = new Blob([JSON.stringify({ format, faces: Object.fromEntries(all) })]);
  const link = { href: URL.createObjectURL(file), download: "choices.json" };
  unsaved = false;
  Object.assign(document.createElement("a"), link).click();
};
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

for (const reel of reels) {
  const section = document.createElement("section");
  const title = Object.assign(document.createElement("h2"), { textContent: reel.title });
  section.append(title, ...shotsOf(reel).map(shotView));
  document.querySelector("main").append(section);
}
showTotals();
