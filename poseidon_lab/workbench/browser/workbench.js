// The widget's entry point. The kernel joins this folder's scripts into one module.

const HEADING_PIXELS = 44;

function initialize({ model }) {
  model.on("change:_still", () => updateStill(model));
  // The pick may have changed while no page was open.
  updateStill(model);
  recoverLostView(model);
}

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "pl pl-workbench";
  // In JupyterLab the style sheet hides the still copy beside the widget, and not one in a copied notebook.
  const hiding = el.appendChild(document.createElement("style"));
  hiding.textContent = `.${model.get("_still_id")}:not(.jp-OutputArea *) { display: none; }`;

  const unanswered = new Set();
  const controls = new Controls(root, send);
  const revealed = new WeakMap();
  let shownPage = model.get("_page");
  let drawings = 0;
  patch(root, shownPage);
  const plots = [...root.querySelectorAll("[data-slot=plot]")].map((slot) => new Plot(slot, model, send));

  function send(action, args, generation) {
    const id = Math.random().toString(36).slice(2);
    unanswered.add(id);
    root.ariaBusy = "true";
    model.send({ id, action, args, generation });
    return id;
  }

  async function draw() {
    const answered = model.get("_answered");
    const hasNewAnswer = answered.filter((id) => unanswered.delete(id)).length > 0;
    // An answer may leave the page as it was, and the tolerance that the user tried must go all the same.
    if (model.get("_page") !== shownPage || hasNewAnswer) {
      shownPage = model.get("_page");
      patch(root, shownPage);
    }
    controls.restore(answered);
    const [belowToolbar, aboveTabs] = root.querySelectorAll("[data-slot=jobs]");
    patch(belowToolbar, controls.isInToolbar ? model.get("_jobs") : "");
    patch(aboveTabs, controls.isInToolbar ? "" : model.get("_jobs"));
    // On a small screen the answer may be far from the control.
    const notices = root.querySelector(".pl-notices");
    if (hasNewAnswer && notices.firstChild) notices.scrollIntoView({ block: "nearest" });
    root.querySelectorAll(".pl-scroll").forEach((box) => revealFocus(box, revealed));

    const drawing = ++drawings;
    root.ariaBusy = "true";
    await Promise.all(plots.map((plot, index) => plot.show(model.get("_figures")[index])));
    if (drawing === drawings) root.ariaBusy = String(unanswered.size > 0 || model.get("_is_busy"));
  }

  for (const name of ["_page", "_figures", "_jobs", "_is_busy", "_answered"]) model.on(`change:${name}`, draw);
  // A page that is still loading misses the updates of a job that runs meanwhile.
  if (model.get("_is_busy")) model.send({ action: "refresh" });
  draw();
  // Without the workbench, the style sheet shows the still copy.
  const stopWatching = onKernelLost(model, () => root.replaceWith("Run this cell to use the workbench."));
  return () => {
    stopWatching();
    plots.forEach((plot) => plot.close());
  };
}

// Scrolls a box to its element with data-focus, when that has changed. Otherwise scrolling is the user's.
function revealFocus(box, revealed) {
  const target = box.querySelector("[data-focus]");
  if (!target || !box.clientWidth || revealed.get(box) === target.textContent) return;
  revealed.set(box, target.textContent);
  const outer = box.getBoundingClientRect();
  const inner = target.getBoundingClientRect();
  const offset = (start, end) => {
    if (inner[start] >= outer[start] && inner[end] <= outer[end]) return 0;
    // It is centred, but its start must stay in view, below the table's headings.
    const room = outer[end] - outer[start] - (inner[end] - inner[start]);
    return inner[start] - outer[start] - Math.max(room / 2, HEADING_PIXELS);
  };
  box.scrollBy(offset("left", "right"), offset("top", "bottom"));
}

export default { initialize, render };
