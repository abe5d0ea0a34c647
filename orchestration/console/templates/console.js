// Every page works without this. It follows a running job, and steps through a queue by keyboard.

async function followJob() {
  const job = document.getElementById("job");
  while (job?.dataset.state === "running") {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const response = await fetch("/job").catch(() => null);
    if (!response?.ok) continue;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const latest = page.getElementById("job");
    document.getElementById("log").textContent = page.getElementById("log").textContent;
    job.dataset.state = latest.dataset.state;
    if (job.innerHTML !== latest.innerHTML) job.replaceChildren(...latest.childNodes);
  }
}

function stepThroughQueue() {
  const items = [...document.querySelectorAll("[data-item]")];
  if (!items.length) return;
  let position = 0;
  let isSaving = false;

  function move(steps) {
    position = Math.min(Math.max(position + steps, 0), items.length - 1);
    items.forEach((item, index) => (item.hidden = index !== position));
    if (steps) items[position].focus();
  }

  async function save(event) {
    event.preventDefault();
    if (isSaving) return;
    isSaving = true;
    const { target: form, submitter } = event;
    const body = new URLSearchParams(new FormData(form, submitter));
    const options = { method: "POST", body, redirect: "manual", headers: { Accept: "application/json" } };
    const response = await fetch(form.action, options).catch(() => null);
    const isSaved = response?.type === "opaqueredirect";
    const failure = isSaved ? null : await response?.json().catch(() => null);
    const said = document.getElementById("said");
    said.textContent = isSaved ? "Saved." : `Not saved. ${failure?.error ?? "The console does not answer."}`;
    said.className = isSaved ? "note" : "decision";
    if (isSaved) {
      for (const button of form.querySelectorAll("button:not([data-move])")) {
        button.setAttribute("aria-pressed", button === submitter);
      }
      move(1);
    }
    isSaving = false;
  }

  for (const item of items) item.addEventListener("submit", save);
  for (const button of document.querySelectorAll("[data-move]")) {
    button.hidden = false;
    button.addEventListener("click", () => isSaving || move(Number(button.dataset.move)));
  }
  document.addEventListener("keydown", ({ key, ctrlKey, metaKey, altKey, repeat }) => {
    if (ctrlKey || metaKey || altKey || repeat) return;
    const button = items[position].querySelector(`[data-key="${CSS.escape(key.toLowerCase())}"]`);
    if (button) button.click();
    else if (key === "p") move(-1);
  });
  move(0);
}

followJob();
stepThroughQueue();
