// The review sheet. Each face's `review` is the only state: the face tracks (shown as "shots") are
// derived from the `starts` flags.

const { format, sources } = JSON.parse(document.querySelector("#data").textContent);
let unsaved = false;

const cloneTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const countKept = (faces) => faces.filter((face) => face.review.keep).length;
const countPairs = (track) => countKept(track) * Math.max(countKept(track) - 1, 0);

function tracksOf(source) {
  const tracks = [];
  for (const face of source.faces) {
    if (face.review.starts || !tracks.length) tracks.push([]);
    tracks.at(-1).push(face);
  }
  return tracks;
}

function showTotals() {
  const faces = sources.flatMap((source) => source.faces);
  const tracks = sources.flatMap(tracksOf).filter(countPairs);
  const pairs = tracks.reduce((sum, track) => sum + countPairs(track), 0);
  const characters = new Set(tracks.map((track) => track[0].review.character)).size;
  document.querySelector("#totals").value =
    `${countKept(faces)} of ${faces.length} faces, ${tracks.length} shots, ` +
    `${pairs} pairs, ${characters} characters`;
}

function updateReviews(faces, change) {
  for (const face of faces) Object.assign(face.review, change);
  unsaved = true;
  showTotals();
}

// A change redraws only the tracks that it touches, so the page keeps its scroll and focus.
function trackView(track) {
  const view = Object.assign(cloneTemplate("track"), { track });
  const [name, all, join] = [".character", ".all", ".join"].map((s) => view.querySelector(s));
  const faces = track.map((face, index) => {
    const cell = cloneTemplate("face");
    const [split, keep] = cell.children;
    keep.querySelector("img").src = face.thumbnail.split("/").map(encodeURIComponent).join("/");
    keep.title = keep.lastChild.textContent = face.confident ? face.label : `unsure: ${face.label}`;
    keep.onclick = () => setKept([face], !face.review.keep);
    split.onclick = () => {
      updateReviews([face], { starts: true, character: track[0].review.character });
      const rest = trackView(track.slice(index));
      view.replaceWith(trackView(track.slice(0, index)), rest);
      rest.querySelector(".join").focus();
    };
    return cell;
  });

  function setKept(some, keep) {
    updateReviews(some, { keep });
    refresh();
  }

  function refresh() {
    track.forEach((face, index) => (faces[index].lastElementChild.ariaPressed = face.review.keep));
    all.textContent = countKept(track) ? "Drop all" : "Keep all";
    view.querySelector("output").value = `${countPairs(track)} pairs`;
  }

  name.value = track[0].review.character;
  name.onchange = () => {
    name.value = name.value.trim() || track[0].review.character;
    updateReviews(track, { character: name.value });
  };
  all.onclick = () => setKept(track, !countKept(track));
  join.hidden = sources.some((source) => source.faces[0] === track[0]);
  join.onclick = () => {
    const above = view.previousElementSibling;
    updateReviews(track, { starts: false, character: above.track[0].review.character });
    const joined = trackView([...above.track, ...track]);
    above.replaceWith(joined);
    view.remove();
    joined.querySelectorAll(".split")[above.track.length].focus();
  };
  view.querySelector(".faces").append(...faces);
  refresh();
  return view;
}

document.querySelector("#save").onclick = () => {
  const all = sources.flatMap((source) => source.faces.map((face) => [face.name, face.review]));
  const file = new Blob([JSON.stringify({ format, faces: Object.fromEntries(all) })]);
  const link = { href: URL.createObjectURL(file), download: "choices.json" };
  unsaved = false;
  Object.assign(document.createElement("a"), link).click();
};
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

for (const source of sources) {
  const section = document.createElement("section");
  const title = Object.assign(document.createElement("h2"), { textContent: source.title });
  section.append(title, ...tracksOf(source).map(trackView));
  document.querySelector("main").append(section);
}
showTotals();
