// Makes the page equal to new HTML, and keeps every element that is still there. Replacing them would
// lose the focus, the scroll positions, an open menu, and a click whose button is down.

function patch(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  patchChildren(element, template.content);
}

function patchChildren(parent, wantedParent) {
  let node = parent.firstChild;
  for (const wanted of [...wantedParent.childNodes]) {
    const match = findMatch(node, wanted);
    if (!match) {
      parent.insertBefore(wanted, node);
      continue;
    }
    removeUpTo(node, match);
    patchNode(match, wanted);
    node = match.nextSibling;
  }
  removeUpTo(node, null);
}

// An element with a key is looked for further on too. Any other is matched only by the next node.
function findMatch(node, wanted) {
  const key = wanted.dataset?.key;
  for (; node; node = key ? node.nextSibling : null) {
    if (node.nodeName === wanted.nodeName && node.dataset?.key === key) return node;
  }
  return null;
}

function removeUpTo(node, end) {
  while (node !== end) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

function patchNode(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  if (wanted.hasAttribute("data-slot")) return;
  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open is up to the user.
    if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, wanted);
}
