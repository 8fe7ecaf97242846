// What a person has typed into the box that starts a run. It lasts as long as the tab, or until they sign out.

import { parse, session } from "./api.js";

const PREFIX = "sagaplan-draft:";

const keyOf = (name) => PREFIX + JSON.stringify([session.me.name, name]);

/** One named draft of the signed-in person. `save` does nothing once they have signed out. */
export function draftStore(name) {
  const [key, owner] = [keyOf(name), session.me];
  return {
    load: () => parse(sessionStorage.getItem(key) ?? "null"),
    save(draft) {
      try {
        if (session.me === owner) sessionStorage.setItem(key, JSON.stringify(draft));
      } catch {
        // The storage is full. An older draft must not come back in place of this one.
        sessionStorage.removeItem(key);
      }
    },
    clear: () => sessionStorage.removeItem(key),
  };
}

export function forgetDrafts() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}
