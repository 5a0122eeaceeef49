// The dialog of toolset switches.

import { json } from "./api.js";
import { byId, h, reporting } from "./dom.js";

/** Open it. `save` is given the names of all the toolsets that are then off. */
export function showToolsets(disabled, save) {
  const list = byId("switches");
  let off = new Set(disabled);
  let saving = Promise.resolve();

  function row({ name, tools }) {
    const input = h("input", { type: "checkbox", role: "switch", ariaLabel: name });
    input.checked = !off.has(name);
    input.onchange = () => {
      const on = input.checked;
      // One at a time, so that quick clicks reach the server in order.
      saving = saving.then(async () => {
        const next = new Set(off);
        next[on ? "delete" : "add"](name);
        if (await reporting(() => save([...next]))) off = next;
        else input.checked = !off.has(name);
      });
    };
    const reasons = new Set(tools.map((tool) => tool.unavailable).filter(Boolean));
    return h(
      "li",
      {},
      h("label", {}, h("b", {}, name), input),
      h("div", { className: "tools" }, tools.map(chip)),
      [...reasons].map((reason) => h("small", {}, reason)),
    );
  }

  list.replaceChildren(h("li", {}, "Loading…"));
  byId("toolsets").showModal();
  reporting(async () => {
    const { toolsets } = await json("GET", "api/v1/toolsets").finally(() => list.replaceChildren());
    list.append(...toolsets.map(row));
    if (!toolsets.length) list.append(h("li", {}, "This agent has no tools. Add some with --toolsets."));
  });
}

function chip({ name, effect, description, unavailable }) {
  return h(unavailable ? "s" : "code", { title: `${effect}: ${description}` }, name);
}
