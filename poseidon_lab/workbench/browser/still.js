// The kernel updates the still copy by its display id, which a notebook forgets when the page is reloaded.
// In JupyterLab and Notebook the widget can reach the outputs itself.

function updateStill(model) {
  const html = model.get("_still");
  const id = model.get("_still_id");
  for (const cell of model.widget_manager.context?.model.cells ?? []) {
    for (let index = 0; index < (cell.outputs?.length ?? 0); index++) {
      const output = cell.outputs.get(index);
      const held = [output.data["text/html"] ?? ""].flat().join("");
      if (held !== html && held.includes(id)) {
        cell.outputs.set(index, { ...output.toJSON(), data: { ...output.data, "text/html": html } });
      }
    }
  }
}
