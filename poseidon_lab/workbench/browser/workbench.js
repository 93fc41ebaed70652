// The widget's entry point. The kernel joins this folder's scripts into one module.

// A table's headings stay in view when it scrolls, and cover up to this much of its top.
const HEADING_PIXELS = 44;
const DRAWN_TRAITS = ["_page", "_figures", "_jobs", "_is_busy", "_answered"];

// Runs once for each widget, whether or not it is on show.
function initialize({ model }) {
  model.on("change:_still", () => updateStill(model));
  // The pick may have changed while no page was open.
  updateStill(model);
  recoverLostView(model);
}

// Runs for each place where the widget is shown, and returns the function that cleans up after it.
function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "pl pl-workbench";
  // In JupyterLab the style sheet hides the still copy beside the widget, and not one in a copied notebook.
  // This rule hides it in other front ends.
  const style = el.appendChild(document.createElement("style"));
  style.textContent = `.${model.get("_still_id")}:not(.jp-OutputArea *) { display: none; }`;

  const view = new WorkbenchView(root, model);
  for (const name of DRAWN_TRAITS) model.on(`change:${name}`, () => view.draw());
  // A page that is still loading misses the updates of a job that runs meanwhile.
  if (model.get("_is_busy")) model.send({ action: "refresh" });
  view.draw();
  // Without the workbench, the style sheet shows the still copy.
  const stopWatching = onKernelLost(model, () => root.replaceWith("Run this cell to use the workbench."));
  return () => {
    stopWatching();
    view.close();
  };
}

// Keeps one element equal to what the kernel has drawn, and sends the kernel what the user does in it.
class WorkbenchView {
  constructor(root, model) {
    this.root = root;
    this.model = model;
    // The ids of the messages that were sent from here and are not answered yet.
    this.unanswered = new Set();
    // For each scrolling box, the text of the element that it was last scrolled to.
    this.revealed = new WeakMap();
    this.drawingCount = 0;
    const send = this.send.bind(this);
    this.controls = new Controls(root, send);
    this.showPage();
    this.plots = [...root.querySelectorAll("[data-slot=plot]")].map((slot) => new Plot(slot, model, send));
  }

  // Sends a message to the kernel, and returns its id.
  send(action, args, generation) {
    const id = Math.random().toString(36).slice(2);
    this.unanswered.add(id);
    this.root.ariaBusy = "true";
    this.model.send({ id, action, args, generation });
    return id;
  }

  async draw() {
    const answered = this.model.get("_answered");
    const hasNewAnswer = answered.some((id) => this.unanswered.has(id));
    for (const id of answered) this.unanswered.delete(id);
    // An answer may leave the page as it was, and the tolerance that the user tried must go all the same.
    if (this.model.get("_page") !== this.shownPage || hasNewAnswer) this.showPage();
    this.controls.restore(answered);
    this.showJobs();
    // On a small screen the answer may be far from the control.
    const notices = this.root.querySelector(".pl-notices");
    if (hasNewAnswer && notices.firstChild) notices.scrollIntoView({ block: "nearest" });
    for (const box of this.root.querySelectorAll(".pl-scroll")) this.revealFocus(box);
    await this.showFigures();
  }

  showPage() {
    this.shownPage = this.model.get("_page");
    patch(this.root, this.shownPage);
  }

  // Puts the progress bars in the slot that is nearer to the control that was used last.
  showJobs() {
    const jobs = this.model.get("_jobs");
    const [belowToolbar, aboveTabs] = this.root.querySelectorAll("[data-slot=jobs]");
    patch(belowToolbar, this.controls.isInToolbar ? jobs : "");
    patch(aboveTabs, this.controls.isInToolbar ? "" : jobs);
  }

  // Draws the figures. The view is marked as busy until the latest drawing is done and the kernel is idle.
  async showFigures() {
    this.drawingCount += 1;
    const drawing = this.drawingCount;
    this.root.ariaBusy = "true";
    const figures = this.model.get("_figures");
    await Promise.all(this.plots.map((plot, index) => plot.show(figures[index])));
    if (drawing !== this.drawingCount) return;
    this.root.ariaBusy = String(this.unanswered.size > 0 || this.model.get("_is_busy"));
  }

  // Scrolls a box to its element with data-focus, when that has changed. Otherwise scrolling is the user's.
  revealFocus(box) {
    const target = box.querySelector("[data-focus]");
    if (!target || !box.clientWidth || this.revealed.get(box) === target.textContent) return;
    this.revealed.set(box, target.textContent);
    const outer = box.getBoundingClientRect();
    const inner = target.getBoundingClientRect();
    box.scrollBy(scrollDistance(outer, inner, "left", "right"), scrollDistance(outer, inner, "top", "bottom"));
  }

  close() {
    for (const plot of this.plots) plot.close();
  }
}

// How far to scroll along one axis, whose edges are named `start` and `end`, to bring the rectangle `inner`
// into `outer`. It is centred, but its start must stay in view, below a table's headings.
function scrollDistance(outer, inner, start, end) {
  if (inner[start] >= outer[start] && inner[end] <= outer[end]) return 0;
  const spareRoom = outer[end] - outer[start] - (inner[end] - inner[start]);
  return inner[start] - outer[start] - Math.max(spareRoom / 2, HEADING_PIXELS);
}

export default { initialize, render };
