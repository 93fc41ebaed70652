// Makes the page equal to new HTML, and keeps every element that is still there. Replacing them would
// lose the focus, the scroll positions, an open menu, and a click whose button is down.

function patch(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  patchChildren(element, template.content);
}

// Walks the two lists of children together. `node` is the first child of `parent` that is not yet matched.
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

// Returns the node that can become `wanted`, or null. An element with a key may be `first` or any later
// sibling. Any other node can only be `first`.
function findMatch(first, wanted) {
  const key = wanted.dataset?.key;
  for (let node = first; node; node = node.nextSibling) {
    if (node.nodeName === wanted.nodeName && node.dataset?.key === key) return node;
    if (!key) break;
  }
  return null;
}

// Removes `node` and its later siblings, up to but without `end`.
function removeUpTo(node, end) {
  while (node !== end) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

// Gives `node` the text, or the attributes and children, of `wanted`. A slot is left to the script that fills it.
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
