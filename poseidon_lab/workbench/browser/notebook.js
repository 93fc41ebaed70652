// What the widget does to the notebook around it. Only JupyterLab and Notebook let it reach that.

// This is long enough for the widget manager to show a model that has just arrived, or to give up on it.
const RESTORE_MILLISECONDS = 1000;
const VIEW_TYPE = "application/vnd.jupyter.widget-view+json";

// Yields the place of each of the widget's still copies. The widget's own output stands just before each.
function* stillOutputs(model) {
  for (const cell of model.widget_manager.context?.model.cells ?? []) {
    const outputs = cell.outputs;
    if (!outputs) continue;
    for (let index = 0; index < outputs.length; index++) {
      const html = htmlOf(outputs.get(index));
      if (html.includes(model.get("_still_id"))) yield { outputs, index, html };
    }
  }
}

// A notebook holds an output's HTML either as one string or as a list of lines.
function htmlOf(output) {
  const html = output.data["text/html"] ?? "";
  return Array.isArray(html) ? html.join("") : html;
}

// Brings the still copies up to date. The kernel does so too, but by their display id, which a notebook forgets
// when the page is reloaded.
function updateStill(model) {
  const wanted = model.get("_still");
  for (const { outputs, index, html } of stillOutputs(model)) {
    if (html === wanted) continue;
    const output = outputs.get(index);
    outputs.set(index, { ...output.toJSON(), data: { ...output.data, "text/html": wanted } });
  }
}

// Renders the widget's output again if it says "model not found". After a reload, ipywidgets 8.1 looks for a
// model for two seconds, and never shows one that arrives just as they end.
function recoverLostView(model) {
  setTimeout(() => {
    const beforeStillCopy = `.jp-OutputArea-child:has(+ * .${model.get("_still_id")})`;
    const widgetOutputs = [...document.querySelectorAll(beforeStillCopy)];
    const isLost = widgetOutputs.some((output) => output.textContent.includes("model not found"));
    if (!isLost) return;
    for (const { outputs, index } of stillOutputs(model)) {
      const view = outputs.get(index - 1);
      if (view?.data[VIEW_TYPE]) outputs.set(index - 1, view.toJSON());
    }
  }, RESTORE_MILLISECONDS);
}

// Calls `callback` when the kernel restarts, dies or is exchanged. Returns a function that ends the watch.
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
