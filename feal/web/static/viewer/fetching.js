// A sample's parts are fetched whole, or not at all.

import { element } from "../dom.js";

const ARRAYS = { uint8: Uint8Array, int16: Int16Array, uint16: Uint16Array, float32: Float32Array };

const fail = () =>
  Promise.reject(new Error("The sample could not be loaded. Is feal annotate still running?"));

async function fetched(address, read) {
  const response = await fetch(address).catch(fail);
  if (response.ok) return read(response).catch(fail);
  const { detail } = await response.json().catch(fail);
  throw new Error(detail);
}

export const json = (address) => fetched(address, (response) => response.json());

export const numbers = (address, type) =>
  fetched(address, async (response) => new ARRAYS[type](await response.arrayBuffer()));

// `decode()` refuses some pictures that are merely large.
export function image(src) {
  return new Promise((resolve, reject) => {
    const made = element("img", {
      alt: "The sample",
      draggable: false,
      onload: () => resolve(made),
      onerror: reject,
      src,
    });
  }).catch(fail);
}
