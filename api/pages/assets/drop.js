// A photograph may be dropped anywhere on the page.
const field = document.querySelector("input[type=file]");

function takeFiles(event) {
  const hasFiles = field !== null && event.dataTransfer.types.includes("Files");
  if (hasFiles) {
    event.preventDefault();
  }
  return hasFiles;
}

document.addEventListener("dragover", takeFiles);
document.addEventListener("drop", (event) => {
  if (takeFiles(event)) {
    const first = new DataTransfer();
    first.items.add(event.dataTransfer.files[0]);
    field.files = first.files;
    field.scrollIntoView({ block: "center" });
    field.focus();
  }
});
