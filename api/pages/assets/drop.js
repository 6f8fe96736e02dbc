// A file may be dropped anywhere on the page; and so may folders, if its field has data-folders.
export const field = document.querySelector("input[type=file]");

export function choose(files) {
  const chosen = new DataTransfer();
  for (const file of files) {
    chosen.items.add(file);
  }
  field.files = chosen.files;
  field.dispatchEvent(new Event("change"));
  field.scrollIntoView({ block: "center" });
  field.focus();
}

// Each file is named by its path.
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [new File([file], entry.fullPath.slice(1))];
  }
  const reader = entry.createReader();
  const entries = [];
  const nextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let batch = await nextBatch(); batch.length > 0; batch = await nextBatch()) {
    entries.push(...batch);
  }
  return (await Promise.all(entries.map(filesIn))).flat();
}

function takeFiles(event) {
  const hasFiles = field !== null && event.dataTransfer.types.includes("Files");
  if (hasFiles) {
    event.preventDefault();
  }
  return hasFiles;
}

document.addEventListener("dragover", takeFiles);
document.addEventListener("drop", async (event) => {
  if (!takeFiles(event)) {
    return;
  }
  const { files, items } = event.dataTransfer;
  const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  if ("folders" in field.dataset && entries.length > 0) {
    choose((await Promise.all(entries.map(filesIn))).flat());
  } else {
    choose([files[0]]);
  }
});
