// This browser as a device: what it may do, putting it on the home screen, and what it sees when it is not paired.

import { h } from "preact";
import { useState } from "preact/hooks";
import { Action } from "../controls.js";
import { IS_APPLE, IS_INSTALLED, offer } from "../installing.js";
import { link } from "../link.js";
import { hasStorage, invitationIn, sealForHandover } from "../pairing.js";
import { address, replace } from "../routes.js";
import { state } from "../state.js";
import { el, heading, prose, scrolling, warning } from "../view.js";

const RIGHTS = {
  viewer: "It may read everything, and change nothing.",
  operator: "It may read, answer, prompt, type, decide gates and manage accounts.",
  launcher: "It may do all that an operator may. It may also start, stop and resume agents, and open pull requests:",
};

/** The address that is installed has to lead to the key, so the key is left with the gateway first. */
async function prepareForApple() {
  const { secret, ...box } = sealForHandover();
  await link.call("hand_over", box);
  replace(address(["install", secret]));
  location.reload(); // a browser notes the address when it reads the manifest, and does that once
}

function installing() {
  if (IS_INSTALLED) return el("p", "It is installed, and keeps its key here.");
  if (IS_APPLE) {
    return [
      el("p", "Safari forgets a page's key after seven days without a visit. On the home screen it is kept."),
      h(Action, { label: "Put it on the home screen", kind: "primary", act: prepareForApple }),
    ];
  }
  const { event } = offer;
  return event
    ? el("button.primary", { onClick: () => event.prompt() }, "Put it on the home screen")
    : el("p", "Choose Install, or Add to Home screen, in the browser's menu. It stays paired there.");
}

export function Device() {
  if (!state.session) return null;
  const { name, id, scope, repositories, hosts } = state.session.welcome;
  return [
    heading(name ?? id, el("span", { id: "scope" }, scope)),
    scrolling(
      "padded",
      el("p", RIGHTS[scope], scope === "launcher" && ` in ${repositories.join(", ")}, on ${hosts.join(", ")}.`),
      el("p", prose(`\`orca-fleet devices revoke ${id}\` shuts it out.`)),
      el("h3", "The home screen"),
      installing(),
    ),
  ];
}

export const Install = () => [
  heading("Put it on the home screen", null),
  scrolling(
    "padded",
    el(
      "ol",
      el("li", "Stay on this screen, and tap the browser's Share button."),
      el("li", "Choose Add to Home Screen."),
      el("li", "Open it from there within ten minutes. It then has this browser's key."),
    ),
    warning("Until then, this screen's address lets one other browser in. Do not share it."),
  ),
];

export function ShutOut() {
  const [fault, setFault] = useState("");
  /** An installed app has no address bar, and a camera opens links in the browser. @param {string} text */
  const take = (text) => {
    const invitation = invitationIn(text.trim().split("#")[1] ?? "");
    if (invitation && invitation !== "damaged") link.connect(invitation);
    else setFault(text.trim() && "That is not a whole pairing link for this address.");
  };
  return el(
    "section.outside",
    el("h2", state.shutOut),
    hasStorage() && [
      el("p", prose("Run `orca-fleet pair` on your computer, then scan its code or paste its link here.")),
      el("input", {
        "aria-label": "Pairing link",
        placeholder: "Pairing link",
        autocomplete: "off",
        onInput: (event) => take(event.currentTarget.value),
      }),
      warning(fault),
    ],
  );
}
