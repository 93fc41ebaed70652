// Draws a figure with plotly.js. Each drawing is of the whole figure, so nothing stays of the one before.

const PLOT_CONFIG = {
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
};

// Returns a promise of plotly.js, which all of the page's workbenches share. A failed load is tried again.
function loadPlotly(model) {
  const id = model.get("_library");
  const loaded = (globalThis.poseidonLabPlotly ??= new Map());
  if (!loaded.has(id)) {
    const library = model.widget_manager.get_model(id).then((holder) => evaluateLibrary(holder.get("gzipped")));
    library.catch(() => loaded.delete(id));
    loaded.set(id, library);
  }
  return loaded.get(id);
}

// Runs the compressed script as a CommonJS module, so that it sets no global, and returns its exports.
async function evaluateLibrary(gzipped) {
  const unzipped = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const source = await new Response(unzipped).text();
  const run = new Function("module", "exports", source);
  const module = { exports: {} };
  run(module, module.exports);
  return module.exports;
}

class Plot {
  constructor(slot, model, send) {
    this.slot = slot;
    this.model = model;
    this.send = send;
    this.element = slot.appendChild(document.createElement("div"));
    this.drawing = Promise.resolve();
    // A cell that is out of sight has no width, and gets one when it comes into view.
    this.observer = new ResizeObserver(() => this.show(this.figure));
    this.observer.observe(slot);
  }

  // Draws the figure, given as JSON, once the drawings before it are done. Returns a promise of that.
  show(figure) {
    this.figure = figure;
    this.drawing = this.drawing.then(() => this.draw()).catch((error) => this.fail(error));
    return this.drawing;
  }

  async draw() {
    this.plotly = await loadPlotly(this.model);
    const figure = this.figure;
    const width = this.slot.clientWidth;
    const isUpToDate = figure === this.drawn?.figure && width === this.drawn?.width;
    if (!width || isUpToDate) return;
    const { data, layout } = JSON.parse(figure);
    const modebar = { bgcolor: "transparent", color: "#888", activecolor: "#1F87CF" };
    await this.plotly.react(this.element, data, { ...layout, width, modebar }, PLOT_CONFIG);
    // The element gets its method `on` from the first drawing.
    if (!this.drawn) this.element.on("plotly_click", (event) => this.click(event.points[0]));
    this.drawn = { figure, width };
    delete this.slot.dataset.failure;
  }

  // Sends the message that the kernel has attached to the point's trace.
  click(point) {
    const { action, args, last, generation } = point.data.meta;
    let lastArg;
    if (Array.isArray(point.pointNumber)) {
      // The point is a heat map's cell.
      const [row, column] = point.pointNumber;
      lastArg = last[row][column];
    } else {
      lastArg = last[point.pointNumber];
    }
    this.send(action, [...args, lastArg], generation);
  }

  fail(error) {
    this.slot.dataset.failure = `The plot cannot be drawn. Try reloading the page. ${error}`;
  }

  close() {
    this.observer.disconnect();
    this.plotly?.purge(this.element);
  }
}
