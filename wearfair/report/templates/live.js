// Fetches the page's sections every second, and patches what has changed. Selections, focus and scrolling stay.
const sections = document.getElementById("sections");
const KEEP_OPENED = { beforeAttributeUpdated: (name) => name !== "open" };
let shown;

function heard() {
  for (const time of document.querySelectorAll(".heard")) {
    time.textContent = `${new Date().toISOString().slice(0, 19).replace("T", " ")} UTC`;
  }
}

async function refresh() {
  const reply = await fetch(new URL(`sections${location.search}`, location.origin + location.pathname), {
    signal: AbortSignal.timeout(15000),
  });
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = await reply.text();
  if (fresh !== shown) Idiomorph.morph(sections, fresh, { morphStyle: "innerHTML", callbacks: KEEP_OPENED });
  shown = fresh;
  heard();
}

async function keepFresh() {
  if (!document.hidden) {
    const lost = await refresh().then(() => false, () => true);
    document.getElementById("lost").hidden = !lost;
    sections.classList.toggle("stale", lost);
  }
  setTimeout(keepFresh, 1000);
}

heard();
keepFresh();
