// How a screen reads from the gateway, and stays current.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { link } from "./link.js";
import { refresh, state } from "./state.js";

/** @import {Failure} from "./link.js" */

/**
 * Calls now, after each reconnect, and whenever a trigger changes. Meanwhile the last result stays.
 * @template {Method} M
 * @param {M} method
 * @param {Fields<M> | null} fields Null for no call.
 * @param {unknown[]} triggers
 * @returns {{result?: Result<M>, failure?: Failure, again: () => void}}
 */
export function useCall(method, fields, ...triggers) {
  const key = JSON.stringify(fields);
  const [got, setGot] = useState(/** @type {{key: string, result?: Result<M>, failure?: Failure}} */ ({ key }));
  const again = useRef(() => {});
  useLayoutEffect(() => again.current(), triggers);
  useLayoutEffect(() => {
    if (!fields || !state.connection) return;
    /** @type {{cancel: () => void} | null} */
    let running = null;
    let isDue = false;
    again.current = async () => {
      isDue = Boolean(running);
      if (running) return;
      const call = link.call(method, fields);
      running = call;
      try {
        setGot({ key, result: await call });
      } catch (failure) {
        setGot((old) => ({
          key,
          result: old.key === key ? old.result : undefined,
          failure: /** @type {Failure} */ (failure),
        }));
      }
      running = null;
      if (isDue) again.current();
    };
    again.current();
    return () => {
      running?.cancel();
      again.current = () => {};
    };
  }, [key, state.connection]);
  return { ...(got.key === key && got), again: () => again.current() };
}

/** A number that goes up every so many seconds while the page is in view. With 0 it stands still. @param {number} seconds */
export function useTicks(seconds) {
  const [ticks, setTicks] = useState(0);
  useEffect(() => {
    if (!seconds) return;
    const timer = setInterval(() => document.hidden || setTicks((old) => old + 1), 1000 * seconds);
    return () => clearInterval(timer);
  }, [seconds]);
  return ticks;
}

/** Changes whenever a host goes or comes back. */
export const hostContacts = () => state.hosts.map(({ name, contact }) => name + contact).join();

/**
 * A library that is loaded when it is first asked for. Until then the answer is undefined, and screens do without.
 * @template Library
 * @param {() => Promise<Library>} load
 */
export function onDemand(load) {
  /** @type {Library | undefined} */
  let library;
  let triedOn = 0;
  return () => {
    if (!library && state.connection && triedOn !== state.connection) {
      triedOn = state.connection;
      const loaded = (/** @type {Library} */ found) => {
        library = found;
        refresh();
      };
      load().then(loaded, () => {});
    }
    return library;
  };
}
