// Turns what the user does into messages. Setting a control from code fires none of these events, so
// nothing that the kernel draws can come back to it.

class Controls {
  constructor(root, send) {
    this.root = root;
    this.send = send;
    // What the user has set and the state does not hold, by control, with the message that tells of it.
    this.drafts = new Map();
    // Where the control that was used last is. Progress is shown near it.
    this.isInToolbar = false;
    root.addEventListener("click", (event) => this.activate(event.target));
    root.addEventListener("keydown", (event) => this.pressKey(event));
    root.addEventListener("input", (event) => this.edit(event.target));
    root.addEventListener("change", (event) => this.change(event.target));
    root.addEventListener("pointerup", (event) => this.release(event.target));
    root.addEventListener("submit", (event) => this.submit(event));
  }

  activate(target) {
    const control = target.closest("button, summary, tr[data-action]");
    if (control?.dataset.copy !== undefined) copy(control);
    else if (control?.dataset.action) this.act(control);
  }

  pressKey(event) {
    // The notebook would take Enter, the arrows and letters for its own shortcuts.
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
    if (!isShortcut) event.stopPropagation();
    if (event.target.matches("tr") && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      this.activate(event.target);
    }
  }

  edit(control) {
    this.drafts.set(draftKey(control), { value: control.value });
    if (control.type === "range") showTolerance(control);
  }

  change(control) {
    if (!control.dataset.action) return;
    const value = control.value;
    this.drafts.set(draftKey(control), { value, message: this.act(control, JSON.parse(value)) });
  }

  // A slider that is dragged away and back fires no change, so no answer would end its draft.
  release(control) {
    if (control.type !== "range") return;
    setTimeout(() => {
      if (!this.drafts.get(draftKey(control))?.message) this.drafts.delete(draftKey(control));
    });
  }

  submit(event) {
    event.preventDefault();
    this.act(event.target, Object.fromEntries(new FormData(event.target)));
  }

  act(control, ...values) {
    if (control.dataset.action !== "cancel") this.isInToolbar = Boolean(control.closest(".pl-toolbar"));
    const generation = Number(control.closest("[data-generation]").dataset.generation);
    return this.send(control.dataset.action, [...JSON.parse(control.dataset.args), ...values], generation);
  }

  // A menu or the slider shows the state again once the kernel has answered. Typed text stays.
  restore(answered) {
    for (const [key, draft] of this.drafts) {
      if (answered.includes(draft.message)) this.drafts.delete(key);
    }
    for (const control of this.root.querySelectorAll("input, select")) {
      const draft = this.drafts.get(draftKey(control));
      const drawn = control.querySelector("option[selected]") ?? control;
      const value = draft?.value ?? drawn.getAttribute("value") ?? "";
      if (control.value !== value) control.value = value;
      if (draft && control.type === "range") showTolerance(control);
    }
  }
}

function draftKey(control) {
  return JSON.stringify([control.form?.dataset.key, control.name]);
}

// In the form that Python writes, whose exponents have two digits.
function showTolerance(slider) {
  const text = (10 ** slider.valueAsNumber).toExponential(1);
  slider.nextElementSibling.textContent = text.replace(/(?<=e[+-])\d$/, (digit) => `0${digit}`);
}

async function copy(button) {
  try {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.textContent = "Copied";
  } catch {
    button.textContent = "The browser refuses to copy";
  }
}
