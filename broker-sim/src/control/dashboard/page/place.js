// The current view, including its filters and pages. It is kept in the URL's fragment, so it survives a reload.

/** @typedef {Record<string, string | number | undefined>} Changes */

/** @type {(name: string) => string | undefined} */
export const here = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? undefined;

/**
 * Leaves out what is undefined.
 * @type {(values: Changes) => string}
 */
export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  return String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
}

/** @type {(place: Changes) => string} */
export const linkTo = (place) => `#${query(place)}`;

/** @type {(changes: Changes) => string} */
export const linkWith = (changes) =>
  linkTo({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes });

/**
 * Changes the view without adding an entry to the browser's history.
 * @type {(changes: Changes) => void}
 */
export const adjust = (changes) => location.replace(linkWith(changes));
