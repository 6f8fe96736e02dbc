// Sends the data of a new classifier without leaving the page, so that a refusal loses nothing.
import { choose, field } from "./drop.js";
import { zipped } from "./zip.js";

const form = field.form;
const [button, status, refusal, bar] = ["#send", "#chosen", "[role=alert]", "progress"].map((selector) =>
  form.querySelector(selector),
);
let isSending = false;

// The name of what was chosen and, unless that is one file, the paths in it.
function chosen() {
  const files = [...field.files];
  const top = files[0].name.split("/")[0];
  if (files.length === 1 && files[0].name === top) {
    return { name: top };
  }
  if (files.every((file) => file.name.startsWith(`${top}/`))) {
    return { name: top, entries: files.map((file) => [file.name.slice(top.length + 1), file]) };
  }
  return { name: "data", entries: files.map((file) => [file.name, file]) };
}

// Unlike fetch, this tells how much has been sent.
function post(address, body) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", address);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.setRequestHeader("X-CSRF-Token", form.dataset.csrf);
    request.responseType = "document";
    request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.upload.onload = () => bar.removeAttribute("value"); // while the service reads it
    request.onload = () => resolve(request);
    request.onerror = () => reject(new Error("The upload broke off. Try again."));
    request.send(body);
  });
}

async function send() {
  const size = [...field.files].reduce((sum, file) => sum + file.size, 0);
  const most = Number(form.dataset.mostBytes);
  if (size > most) {
    throw new Error(`That is ${size.toLocaleString("en")} bytes; the limit is ${most.toLocaleString("en")}.`);
  }
  const { name, entries } = chosen();
  const query = new URLSearchParams([...new FormData(form), ["name", name]]);
  const answer = await post(`?${query}`, entries ? await zipped(entries) : field.files[0]);
  if (answer.status !== 200) {
    const said = answer.response?.querySelector("[role=alert]")?.textContent;
    throw new Error(said ?? `The upload was refused, with the status ${answer.status}.`);
  }
  location.assign(answer.responseURL);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isSending) {
    return;
  }
  [isSending, button.textContent, refusal.hidden, bar.hidden] = [true, "Uploading…", true, false];
  try {
    await send();
  } catch (error) {
    [refusal.textContent, refusal.hidden] = [error.message, false];
    form.querySelector("details").open ||= /--|:train/.test(error.message);
    refusal.scrollIntoView({ block: "nearest" });
    ready();
  }
});

function ready() {
  [isSending, button.textContent, bar.hidden] = [false, "Upload", true];
}
window.addEventListener("pageshow", ready); // the browser's Back may bring the page as it was left

field.addEventListener("change", () => {
  const count = field.files.length;
  const files = `${count.toLocaleString("en")} ${count === 1 ? "file" : "files"}`;
  status.textContent = count > 0 ? `${chosen().name}: ${files}` : "No files were found.";
});

const folderField = Object.assign(document.createElement("input"), { type: "file", webkitdirectory: true });
document.querySelector("#choose-folder").addEventListener("click", () => folderField.click());
folderField.addEventListener("change", () => {
  choose([...folderField.files].map((file) => new File([file], file.webkitRelativePath)));
});
