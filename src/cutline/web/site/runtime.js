// Where the graphs run: in WebAssembly, on threads if it may, and the encoder on a GPU if there is one.
// WebGPU has a build of the runtime to itself, so nothing that goes wrong there can harm the other.

import * as ort from "./onnxruntime.js";

export const { Tensor } = ort;
const QUIETLY = { logSeverityLevel: 4 };
const MOST_THREADS = 4;
const GPU_ERRORS = ["validation", "out-of-memory", "internal"];

// WebAssembly

let starting;

/** Gives the number of threads. A page or a worker starts the runtime once, so the first call decides. */
export function startWasm(wasmBinary, threads = Math.min(navigator.hardwareConcurrency || 1, MOST_THREADS)) {
  return (starting ??= (async () => {
    const numThreads = threads > 1 && (await threadsCanStart()) ? threads : 1;
    Object.assign(ort.env.wasm, { wasmBinary, numThreads });
    return numThreads;
  })());
}

/** The runtime can't recover from a thread that fails to start, so one is tried first. */
async function threadsCanStart() {
  if (!globalThis.crossOriginIsolated) return false;
  let thread;
  try {
    thread = new Worker(new URL("thread.js", import.meta.url), { type: "module" });
    return (await new Promise((resolve, reject) => Object.assign(thread, { onmessage: resolve, onerror: reject }))).data;
  } catch (error) {
    error.preventDefault?.();
    console.warn("cutline: this page can't start threads, so it uses one");
    return false;
  } finally {
    thread?.terminate();
  }
}

export function wasmSession(graph) {
  return ort.InferenceSession.create(graph, QUIETLY);
}

// WebGPU

let gpuHasFailed = false;
let gpuTurn = Promise.resolve();
let interruptGpu = () => {};

/** A software adapter is only the processor again, by a longer way. */
export async function hasGpu({ evenInSoftware }) {
  if (gpuHasFailed || !("Suspending" in WebAssembly)) return false; // The WebGPU build needs JSPI.
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }).catch(() => null);
  return Boolean(adapter) && (evenInSoftware || !(adapter.info?.isFallbackAdapter ?? adapter.isFallbackAdapter));
}

export function giveUpGpu(error) {
  if (!gpuHasFailed) console.warn(`cutline: WebGPU failed, so WebAssembly takes over: ${error.message ?? error}`);
  gpuHasFailed = true;
  interruptGpu();
}

/** The task's result, or nothing if the GPU has failed. All captioners share a device, so they take turns. */
function onGpu(task) {
  const attempt = (resolve) => {
    interruptGpu = resolve; // Work on a lost device may never end.
    if (gpuHasFailed) resolve();
    else task().then(resolve, giveUpGpu);
  };
  return (gpuTurn = gpuTurn.then(() => new Promise(attempt)));
}

/** Gives a function from pixels to the encoder's outputs. */
async function gpuEncoder(graph, wasmBinary) {
  const gpuOrt = await import("./onnxruntime-webgpu.js");
  Object.assign(gpuOrt.env.wasm, { wasmBinary, numThreads: 1 });
  gpuOrt.env.logLevel = "fatal";
  const session = await gpuOrt.InferenceSession.create(graph, { ...QUIETLY, executionProviders: ["webgpu"] });
  const device = await gpuOrt.env.webgpu.device;
  device.lost.then(({ message }) => giveUpGpu(`the device was lost. ${message}`));

  return async ({ type, data, dims }) => {
    // WebGPU throws nothing for work that it refuses, and the outputs would be stale or zero.
    for (const kind of GPU_ERRORS) device.pushErrorScope(kind);
    const outputs = await session.run({ pixels: new gpuOrt.Tensor(type, data, dims) });
    const refusal = (await Promise.all(GPU_ERRORS.map(() => device.popErrorScope()))).find(Boolean);
    if (refusal) throw refusal;
    const taken = ({ type, data, dims }) => {
      if (!data.every(Number.isFinite)) throw new Error("the encoder's outputs are not numbers");
      return new Tensor(type, data, dims);
    };
    return { features: taken(outputs.features), embedding: taken(outputs.embedding) };
  };
}

/** On WebGPU until that fails in any way, and in WebAssembly from then on. */
export class Encoder {
  #graph;
  #onGpu;
  #session;

  /** Without `gpuRuntime`, the bytes of the WebGPU build, it starts in WebAssembly. */
  static async open(graph, gpuRuntime) {
    const encoder = new Encoder();
    encoder.#graph = graph; // Kept, so that falling back needs no download.
    encoder.#onGpu = gpuRuntime && (await onGpu(() => gpuEncoder(graph, gpuRuntime)));
    if (!encoder.#onGpu) await encoder.#moveToWasm();
    return encoder;
  }

  get device() {
    return this.#onGpu && !gpuHasFailed ? "webgpu" : "wasm";
  }

  async run(pixels) {
    const outputs = this.#onGpu && (await onGpu(() => this.#onGpu(pixels)));
    if (outputs) return outputs;
    if (!this.#session) await this.#moveToWasm();
    return this.#session.run({ pixels });
  }

  async #moveToWasm() {
    this.#session = await wasmSession(this.#graph);
    this.#graph = this.#onGpu = null;
  }
}
