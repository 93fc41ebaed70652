// Turns what the user does into messages. Setting a control from code fires none of these events, so
// nothing that the kernel draws can come back to it.

class Controls {
  constructor(root, send) {
    this.root = root;
    this.send = send;
    // A draft is a value that the user has set in a control and that the kernel's state does not hold. Each is
    // kept under its control's key, with the id of the message that sent it, if it was sent.
    this.drafts = new Map();
    // Whether the control that was used last is in the toolbar. Progress is shown near that control.
    this.isInToolbar = false;
    root.addEventListener("click", (event) => this.activate(event.target));
    root.addEventListener("keydown", (event) => this.pressKey(event));
    root.addEventListener("input", (event) => this.edit(event.target));
    root.addEventListener("change", (event) => this.change(event.target));
    root.addEventListener("pointerup", (event) => this.release(event.target));
    root.addEventListener("submit", (event) => this.submit(event));
  }

  // Handles a click. One on a fold's <summary> only opens the fold, and does not pick the row around it.
  activate(target) {
    const control = target.closest("button, summary, tr[data-action]");
    if (control?.dataset.copy !== undefined) copy(control);
    else if (control?.dataset.action) this.act(control);
  }

  // Keeps keys from the notebook, and lets Enter or the space bar pick a table's row.
  pressKey(event) {
    // The notebook would take Enter, the arrows and letters for its own shortcuts.
    const isShortcut = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
    if (!isShortcut) event.stopPropagation();
    if (event.target.matches("tr") && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      this.activate(event.target);
    }
  }

  // Keeps a value as a draft while the user types or drags.
  edit(control) {
    this.drafts.set(draftKey(control), { value: control.value });
    if (control.type === "range") showTolerance(control);
  }

  // Sends the new value of a menu or the slider. A form's fields wait until the form is submitted.
  change(control) {
    if (!control.dataset.action) return;
    const value = control.value;
    const message = this.act(control, JSON.parse(value));
    this.drafts.set(draftKey(control), { value, message });
  }

  // Drops the draft of a slider that was dragged away and back. That fires no change, so no answer would end
  // the draft. The timeout lets a change event, if there is one, come first.
  release(control) {
    if (control.type !== "range") return;
    setTimeout(() => {
      const key = draftKey(control);
      const wasSent = Boolean(this.drafts.get(key)?.message);
      if (!wasSent) this.drafts.delete(key);
    });
  }

  submit(event) {
    event.preventDefault();
    this.act(event.target, Object.fromEntries(new FormData(event.target)));
  }

  // Sends the control's message, with `values` after its own arguments, and returns the message's id.
  act(control, ...values) {
    if (control.dataset.action !== "cancel") this.isInToolbar = Boolean(control.closest(".pl-toolbar"));
    const generation = Number(control.closest("[data-generation]").dataset.generation);
    const args = [...JSON.parse(control.dataset.args), ...values];
    return this.send(control.dataset.action, args, generation);
  }

  // Gives each control its draft, or else the value that the kernel drew. A draft ends when its message is
  // answered, so a menu or the slider then shows the state again. Typed text has no message, and stays.
  restore(answered) {
    for (const [key, draft] of this.drafts) {
      if (answered.includes(draft.message)) this.drafts.delete(key);
    }
    for (const control of this.root.querySelectorAll("input, select")) {
      const draft = this.drafts.get(draftKey(control));
      const value = draft?.value ?? drawnValue(control);
      if (control.value !== value) control.value = value;
      if (draft && control.type === "range") showTolerance(control);
    }
  }
}

// The value that the kernel's HTML gives a control, whatever the user has done to it since.
function drawnValue(control) {
  const element = control.querySelector("option[selected]") ?? control;
  return element.getAttribute("value") ?? "";
}

// Names a control by its form and its own name, which stay the same when it is drawn again.
function draftKey(control) {
  return JSON.stringify([control.form?.dataset.key, control.name]);
}

// Writes the slider's tolerance beside it, as Python would: with an exponent of two digits.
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
