// Refreshes the parts marked data-live, and so leaves alone what is being typed or confirmed.
const PAUSE_MILLISECONDS = 3000;

async function refresh() {
  const answer = await fetch(location.href);
  if (answer.status === 403 || answer.status === 404) {
    return location.reload(); // the session has ended, or the job is gone
  }
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (!answer.ok || document.querySelector(":popover-open")) {
    return later();
  }
  const isOver = !fresh.querySelector("script");
  for (const part of document.querySelectorAll("[data-live]")) {
    replaceKeepingFocus(part, fresh.getElementById(part.id));
  }
  if (!isOver) {
    return later();
  }
  const address = new URL(location.href);
  address.searchParams.delete("follow");
  history.replaceState(null, "", address);
}

function replaceKeepingFocus(part, fresh) {
  const placeOf = (control) => `${control.closest("[id]").id} ${control.textContent}`;
  const focused = part.contains(document.activeElement) && placeOf(document.activeElement);
  part.replaceWith(fresh);
  const same = [...fresh.querySelectorAll("a, button")].find((control) => placeOf(control) === focused);
  same?.focus({ preventScroll: true });
}

function later() {
  setTimeout(() => refresh().catch(later), PAUSE_MILLISECONDS);
}

later();
