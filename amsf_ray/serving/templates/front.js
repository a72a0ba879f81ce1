"use strict";
const getElement = (id) => document.getElementById(id);
const form = getElement("form");
const formatNumber = (value) => value.toFixed(3);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The API's messages quote field names and commands in backticks.
function formatMessage(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => {
    if (index % 2 === 0) return part;
    const label = form.elements.namedItem(part)?.dataset.label;
    return createElement(label ? "strong" : "code", { textContent: label ?? part });
  });
}

function showError(text) {
  const alert = getElement("error");
  alert.replaceChildren(...formatMessage(text));
  alert.hidden = !text;
  if (text) alert.scrollIntoView({ block: "nearest" });
}

// Pressing Score blurs the token input, which loads the model's description. If the layout changed
// before the release, the button would move from under the pointer and get no click event.
let pointerRelease = Promise.resolve();
addEventListener("pointerdown", () => {
  pointerRelease = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, () => setTimeout(resolve), { once: true });
    }
  });
});

async function fetchJson(route, options = {}) {
  const token = getElement("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(route, { ...options, headers }).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  if (response.status === 401) {
    throw new Error("The token is missing or wrong. Enter it in the `token` field.");
  }
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.detail ?? `The service returned status ${response.status}.`);
  return body;
}

function showModel(model) {
  const { positive, negative } = model.classes;
  const cohorts = Object.entries(model.validation)
    .filter(([, cohort]) => cohort.auc_ci)
    .map(([name, { auc, auc_ci, n }]) =>
      `${name}: AUC ${formatNumber(auc)} (${auc_ci.map(formatNumber).join(" to ")}) in ${n} patients.`);
  getElement("name").textContent = `${model.name}: ${positive} or ${negative}`;
  getElement("expected").textContent = model.expected_input.summary;
  getElement("validation").textContent = [`Model ${model.id}.`, ...cohorts].join(" ");
  form.elements.mpp.parentElement.hidden = !model.expected_input.kinds.includes("slide");
}

function showPrediction(prediction) {
  getElement("selection").textContent = [
    ...prediction.series ? [`Series: ${prediction.series}.`] : [],
    ...prediction.segments.map((segment) => `Segment: ${segment}.`),
  ].join(" ");
  getElement("positive").textContent = prediction.positive;
  getElement("probability").textContent = formatNumber(prediction.probability);
  getElement("threshold").textContent = formatNumber(prediction.threshold);
  getElement("predicted").textContent = prediction.predicted;
  getElement("probability-bar").style.width = `${100 * prediction.probability}%`;
  getElement("threshold-marker").style.left = `${100 * prediction.threshold}%`;
  getElement("warnings").replaceChildren(...prediction.warnings.map((text) => {
    const warning = createElement("p", { className: "callout warning" });
    warning.append(...formatMessage(text));
    return warning;
  }));
  getElement("overlays").replaceChildren(...prediction.overlays.map(({ index, png }) => {
    const caption = `Slice ${index + 1}: score ${formatNumber(prediction.slices[index].score)}`;
    const figure = createElement("figure");
    figure.append(
      createElement("img", { src: `data:image/png;base64,${png}`, alt: `Overlay on slice ${index + 1}` }),
      createElement("figcaption", { textContent: caption }));
    return figure;
  }));
  getElement("summary").textContent = `${prediction.slices.length} slice(s), scored by model ${prediction.model}.`;
  getElement("result").hidden = false;
  getElement("result").scrollIntoView({ block: "nearest" });
}

async function listFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const readBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const files = [];
  for (let entries = await readBatch(); entries.length; entries = await readBatch()) {
    for (const child of entries) files.push(...await listFiles(child));
  }
  return files;
}

for (const zone of document.querySelectorAll(".drop")) {
  zone.addEventListener("dragover", () => zone.classList.add("dragover"));
  zone.addEventListener("dragleave", () => zone.classList.remove("dragover"));
  zone.addEventListener("drop", async (event) => {
    zone.classList.remove("dragover");
    const fileLists = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? listFiles(entry) : [item.getAsFile()];
    });
    const transfer = new DataTransfer();
    for (const file of (await Promise.all(fileLists)).flat()) transfer.items.add(file);
    const input = zone.querySelector("input");
    input.files = transfer.files;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
// By default the browser navigates to a dropped file.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

// Editing the form hides the result, which may belong to another patient.
let editCount = 0;
form.addEventListener("input", () => {
  editCount += 1;
  getElement("result").hidden = true;
});

// Replaced images may be another patient's, to whom the other fields do not apply.
let hadImages = false;
form.elements.image.addEventListener("input", () => {
  if (hadImages) {
    const inputs = ["mask", "roi", "series", "mpp"].map((name) => form.elements[name]);
    const filledInputs = inputs.filter((input) => input.value);
    for (const input of filledInputs) input.value = "";
    const labels = filledInputs.map((input) => input.dataset.label).join(", ");
    getElement("cleared").textContent = `Cleared for the new images: ${labels}.`;
    getElement("cleared").hidden = !labels;
    showError("");
  }
  hadImages = true;
});

let submitCount = 0;
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  submitCount += 1;
  const [button, initialEditCount] = [form.querySelector("button"), editCount];
  button.disabled = getElement("result").hidden = getElement("cleared").hidden = true;
  getElement("busy").hidden = false;
  showError("");
  try {
    const prediction = await fetchJson("predict", { method: "POST", body: new FormData(form) });
    if (editCount === initialEditCount) showPrediction(prediction);
  } catch (error) {
    if (editCount === initialEditCount) showError(error.message);
  }
  button.disabled = false;
  getElement("busy").hidden = true;
});

async function loadModel() {
  const initialSubmitCount = submitCount;
  const [{ value: model, reason: error }] = await Promise.allSettled([fetchJson("model")]);
  await pointerRelease;
  if (model) showModel(model);
  // A later submission reports its own errors.
  if (submitCount === initialSubmitCount) showError(error?.message ?? "");
}

getElement("token").addEventListener("change", loadModel);
if (getElement("token").parentElement.hidden) loadModel();
else getElement("expected").textContent = "Enter the token to see which input this model expects.";
