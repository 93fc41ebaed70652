// What the widget does to the notebook around it. Only JupyterLab and Notebook let it reach that.

// Long enough for the widget manager to show a model that has just arrived, or to give up on it.
const RESTORE_MILLISECONDS = 1000;
const VIEW_TYPE = "application/vnd.jupyter.widget-view+json";

// The places of the widget's still copies. The widget's own output stands just before each.
function* stillOutputs(model) {
  for (const cell of model.widget_manager.context?.model.cells ?? []) {
    for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
      const html = [cell.outputs.get(index).data["text/html"] ?? ""].flat().join("");
      if (html.includes(model.get("_still_id"))) yield { outputs: cell.outputs, index, html };
    }
  }
}

// The kernel updates the still copy by its display id, which a notebook forgets when the page is reloaded.
function updateStill(model) {
  const wanted = model.get("_still");
  for (const { outputs, index, html } of stillOutputs(model)) {
    if (html === wanted) continue;
    const output = outputs.get(index);
    outputs.set(index, { ...output.toJSON(), data: { ...output.data, "text/html": wanted } });
  }
}

// After a reload, ipywidgets 8.1 looks for a model for two seconds. It never shows one that arrives just as
// they end, so that output is rendered again.
function recoverLostView(model) {
  setTimeout(() => {
    const before = document.querySelectorAll(`.jp-OutputArea-child:has(+ * .${model.get("_still_id")})`);
    if (![...before].some((output) => output.textContent.includes("model not found"))) return;
    for (const { outputs, index } of stillOutputs(model)) {
      const view = outputs.get(index - 1);
      if (view?.data[VIEW_TYPE]) outputs.set(index - 1, view.toJSON());
    }
  }, RESTORE_MILLISECONDS);
}

// Returns a function that ends the watch.
function onKernelLost(model, callback) {
  const session = model.widget_manager.context?.sessionContext;
  const check = (_, status) => {
    if (["restarting", "autorestarting", "dead"].includes(status)) callback();
  };
  session?.statusChanged.connect(check);
  session?.kernelChanged.connect(callback);
  return () => {
    session?.statusChanged.disconnect(check);
    session?.kernelChanged.disconnect(callback);
  };
}
