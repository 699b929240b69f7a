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

function remember(name, value) {
  document.cookie = `tracejury_${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
}
const remembered = (name) => decodeURIComponent(document.cookie.match(`tracejury_${name}=([^;]*)`)?.[1] ?? "");
// Reviewers who give no name are told apart by their browser.
if (!remembered("guest")) remember("guest", `guest ${Math.random().toString(36).slice(2, 8)}`);

addEventListener("DOMContentLoaded", () => {
  if (sessionStorage.done) toast(sessionStorage.done);
  sessionStorage.removeItem("done");
});

let posting = false; // a key that is held down must not label what comes next
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (posting || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  posting = true;
  const body = Object.fromEntries(new FormData(form, event.submitter));
  if ("reviewer" in form.dataset) body.reviewer = remembered("reviewer").trim() || remembered("guest");
  try {
    const headers = { "content-type": "application/json" };
    const method = form.dataset.method || "POST";
    const response = await fetch(form.dataset.post, { method, headers, body: JSON.stringify(body) });
    if (response.ok) {
      sessionStorage.done = form.dataset.done || "";
      return form.dataset.then ? location.assign(form.dataset.then) : location.reload();
    }
    if (response.status === 401) {
      sessionStorage.done = "Not done, since your login has expired. Log in, and do it again.";
      return location.assign(`/login?${new URLSearchParams({ then: location.pathname + location.search })}`);
    }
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
    remember("reviewer", target.value);
    location.reload();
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
