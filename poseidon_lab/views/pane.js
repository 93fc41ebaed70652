function reveal(box, target) {
  if (!target) return;
  const [outer, inner] = [box, target].map((element) => element.getBoundingClientRect());
  const outside = (start, end) => inner[start] < outer[start] || inner[end] > outer[end];
  const off = (start, end) => (inner[start] + inner[end] - outer[start] - outer[end]) / 2;
  const across = inner.width < outer.width && outside("left", "right");
  box.scrollBy(across ? off("left", "right") : 0, outside("top", "bottom") ? off("top", "bottom") : 0);
}

// Shows HTML that the lab wrote, and reports clicks on its elements with data-click.
function render({ model, el }) {
  el.classList.add("pl");
  const draw = () => {
    const scrolled = [...el.querySelectorAll(".pl-scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
    el.innerHTML = model.get("value");
    el.querySelectorAll(".pl-scroll").forEach((box, i) => {
      box.scrollTo(...(scrolled[i] ?? [0, 0]));
      reveal(box, box.querySelector("[data-focus]"));
    });
  };
  const act = async (event) => {
    if (event.target.closest("summary")) return; // Opening a fold does not pick the row that holds it.
    const target = event.target.closest("[data-click], [data-copy]");
    if (target?.dataset.copy !== undefined) {
      try {
        await navigator.clipboard.writeText(target.dataset.copy);
        target.textContent = "Copied";
      } catch {
        target.textContent = "The browser refuses to copy";
      }
    } else if (target) {
      model.send(Number(target.dataset.click));
    }
  };
  el.addEventListener("click", act);
  el.addEventListener("keydown", (event) => event.key === "Enter" && act(event));
  model.on("change:value", draw);
  draw();
}

export default { render };
