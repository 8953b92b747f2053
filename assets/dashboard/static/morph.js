// Updates a panel to new HTML in place, so that focus, scrolling and open dialogs stay as they are.
export function morph(panel, html) {
  const template = document.createElement("template");
  template.innerHTML = html.trim();
  morphChildren(panel, template.content);
}

function morphChildren(present, wanted) {
  let next = present.firstChild;
  for (const node of [...wanted.childNodes]) {
    const match = findMatch(next, node);
    if (!match) {
      present.insertBefore(node, next);
      continue;
    }
    while (next !== match) next = remove(next);
    next = match.nextSibling;
    if (!match.isEqualNode(node)) morphNode(match, node);
  }
  while (next) next = remove(next);
}

function findMatch(from, node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return from?.nodeType === node.nodeType ? from : null;
  let candidate = from;
  while (candidate && kindOf(candidate) !== kindOf(node)) candidate = candidate.nextSibling;
  return candidate;
}

function kindOf(node) {
  return `${node.nodeName} ${node.id} ${node.classList?.[0]} ${node.type}`;
}

function morphNode(present, wanted) {
  if (present.nodeType !== Node.ELEMENT_NODE) {
    present.data = wanted.data;
    return;
  }
  for (const { name } of [...present.attributes]) {
    if (name !== "open" && !wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  morphChildren(present, wanted);
}

function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
