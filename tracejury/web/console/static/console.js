// Forms post to the JSON API, and keys press what has that `data-key`.
const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];
root.dataset.scheme = localStorage.scheme || "";

function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  box.hidden = false;
  setTimeout(() => (box.hidden = true), 8000);
}

let posting = false; // a key that is held down must not label what comes next
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (posting) return;
  posting = true;
  const body = Object.fromEntries(new FormData(form, event.submitter));
  const name = document.cookie.match(/tracejury_reviewer=([^;]*)/);
  if ("reviewer" in form.dataset && name) body.reviewer = decodeURIComponent(name[1]);
  try {
    const headers = { "content-type": "application/json" };
    const response = await fetch(form.dataset.post, { method: "POST", headers, body: JSON.stringify(body) });
    if (response.ok) return form.dataset.then ? location.assign(form.dataset.then) : location.reload();
    toast(`Not done: ${(await response.json()).detail}.`);
  } catch {
    toast("The service cannot be reached.");
  }
  posting = false;
});
addEventListener("pageshow", () => (posting = false));

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-go]")) location.assign(target.value);
  if (target.matches(".filters :is(select, [type=checkbox])")) target.form.submit();
  if (target.matches("[data-name]")) {
    document.cookie = `tracejury_reviewer=${encodeURIComponent(target.value)}; path=/; max-age=31536000; samesite=lax`;
    target.blur();
  }
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-theme]")) {
    const dark = root.dataset.scheme ? root.dataset.scheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.scheme = localStorage.scheme = dark ? "light" : "dark";
  }
  if (target.dataset.copy) {
    navigator.clipboard.writeText(document.getElementById(target.dataset.copy).innerText).then(() => toast("Copied."));
  }
});

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("input, select, textarea");
  if (event.key === "Escape" && typing) event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const pressed = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (pressed && !event.repeat) {
    event.preventDefault();
    pressed.matches("input") ? pressed.focus() : pressed.click();
  } else if (event.key === "j" || event.key === "k") {
    const items = all("[data-item]");
    items[Math.max(0, items.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1))]?.focus();
  } else if (event.key === "o") {
    const folds = all(".transcript details");
    const open = folds.some((fold) => !fold.open);
    folds.forEach((fold) => (fold.open = open));
  }
});
