// Draws a figure with plotly.js. Each drawing is of the whole figure, so nothing stays of the one before.

const PLOT_CONFIG = {
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
};

function loadPlotly(model) {
  const id = model.get("_library");
  const loaded = (globalThis.poseidonLabPlotly ??= new Map());
  if (!loaded.has(id)) {
    const library = model.widget_manager.get_model(id).then((own) => evaluateLibrary(own.get("gzipped")));
    library.catch(() => loaded.delete(id));
    loaded.set(id, library);
  }
  return loaded.get(id);
}

async function evaluateLibrary(gzipped) {
  const unzipped = new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const module = { exports: {} };
  new Function("module", "exports", await new Response(unzipped).text())(module, module.exports);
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

  show(figure) {
    this.figure = figure;
    this.drawing = this.drawing.then(() => this.draw()).catch((error) => this.fail(error));
    return this.drawing;
  }

  async draw() {
    this.plotly = await loadPlotly(this.model);
    const figure = this.figure;
    const width = this.slot.clientWidth;
    if (!width || (figure === this.drawn?.figure && width === this.drawn.width)) return;
    const { data, layout } = JSON.parse(figure);
    const modebar = { bgcolor: "transparent", color: "#888", activecolor: "#1F87CF" };
    await this.plotly.react(this.element, data, { ...layout, width, modebar }, PLOT_CONFIG);
    if (!this.drawn) this.element.on("plotly_click", (event) => this.click(event.points[0]));
    this.drawn = { figure, width };
    delete this.slot.dataset.failure;
  }

  click(point) {
    const { action, args, last, generation } = point.data.meta;
    // A heat map's cell has a row and a column.
    const own = [point.pointNumber].flat().reduce((values, index) => values[index], last);
    this.send(action, [...args, own], generation);
  }

  fail(error) {
    this.slot.dataset.failure = `The plot cannot be drawn. Try reloading the page. ${error}`;
  }

  close() {
    this.observer.disconnect();
    this.plotly?.purge(this.element);
  }
}
