// One model of a kit on one processor, in LiteRT.js. `measuring/native.py` does the same outside a browser.

import { Tensor, getWebGpuDevice, loadAndCompile, loadLiteRt, supportsFeature, unloadLiteRt } from "@litertjs/core";

const ARRAYS = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };
const ACCELERATORS = { cpu: "wasm", gpu: "webgpu" };
const WARM_MS = 200, TIMED_MS = 350, LEAST_BATCHES = 5;
// A browser's clock may tick once a millisecond, so quick runs are timed in batches of at least this length.
const BATCH_MS = 25;
// Rounding noise on an output that should be zero, and the size from which the CPU's numbers stand for infinity.
const NOISE = 1e-3, HUGE = 1e37;

// LiteRT says why it fails only on the console, which its runtime binds when it loads.
let complaints = [];
const logError = console.error;
console.error = (line, ...rest) => {
  if (!/^INFO|NPU accelerator/.test(line)) complaints.push(String(line).replace(/^(ERROR|WARNING): (\[.*?\] )?/, ""));
  logError(line, ...rest);
};

// The browser compiles and caches code on its first use, which would favour whichever model comes second. So each
// model's first turn is rehearsed.
export async function trial(model, processor, files, isFirst) {
  if (isFirst) await inNewRuntime(() => figures(model, processor, files, 0));
  return inNewRuntime(() => figures(model, processor, files, TIMED_MS));
}

// A crash ends the runtime that it happens in, and WebAssembly never returns memory.
async function inNewRuntime(action) {
  complaints = [];
  await loadLiteRt("litertjs/core/wasm/", { jspi: await supportsFeature("jspi") });
  const device = getWebGpuDevice();
  try {
    return await action();
  } catch (error) {
    throw new Error([...new Set(complaints)].join(" ") || error.message);
  } finally {
    unloadLiteRt();
    device?.destroy();
  }
}

async function figures(model, processor, files, milliseconds) {
  const began = performance.now();
  const compiled = await loadAndCompile(new Uint8Array(files.get(model.sha256)), { accelerator: ACCELERATORS[processor] });
  const signature = model.signature === null ? compiled : compiled.signatures[model.signature];
  const inOrder = (details, tensors) => details.map(({ name }, index) => (model.signature === null ? tensors[index] : tensors.find((each) => each.name === name)));
  const elements = ({ dtype, sha256 }) => new ARRAYS[dtype](files.get(sha256));
  const inputs = inOrder(signature.getInputDetails(), model.inputs).map((each) => new Tensor(elements(each), each.shape));
  // A GPU has finished only once its outputs are read.
  const run = async () => {
    const outputs = await signature.run(inputs), read = [];
    for (const output of outputs) read.push(await output.data());
    for (const output of outputs) output.delete();
    return read;
  };
  const outputs = await run(), loaded = performance.now();
  const errors = inOrder(signature.getOutputDetails(), model.outputs).map((each, index) => distance(elements(each), outputs[index], each.zero_point));
  await batches(run, WARM_MS, 1);
  if (!milliseconds) return null;
  const times = (await batches(run, milliseconds, LEAST_BATCHES)).sort((a, b) => a - b);
  const [low, median, high] = [0.25, 0.5, 0.75].map((share) => times[Math.round(share * (times.length - 1))]);
  const error = Math.max(0, ...errors);
  return {
    load_ms: loaded - began,
    latency_ms: median,
    noise: (high - low) / 2 / median,
    // Without JSPI, LiteRT.js answers one refused op by compiling the whole model again for the CPU.
    fully_accelerated: processor === "gpu" ? compiled.options.accelerator === "webgpu" && compiled.isFullyAccelerated : null,
    error: Number.isFinite(error) ? error : null,
  };
}

// The time of one run, in each batch. A hidden tab is slowed down, so its batches do not count.
async function batches(run, milliseconds, least) {
  const times = [];
  for (let spent = 0; spent < milliseconds || times.length < least;) {
    await new Promise(requestAnimationFrame);
    const began = performance.now();
    let count = 0, elapsed = 0;
    for (; elapsed < BATCH_MS; count++, elapsed = performance.now() - began) await run();
    if (!document.hidden) times.push(elapsed / count);
    spent += elapsed;
  }
  return times;
}

function distance(want, got, zeroPoint) {
  if (want.length !== got.length) return Infinity;
  let gaps = 0, sizes = 0;
  for (let index = 0; index < want.length; index++) {
    if (zeroPoint === null) gaps += want[index] !== got[index];
    else if (Math.abs(want[index]) < HUGE) {
      gaps += (want[index] - got[index]) ** 2;
      sizes += (want[index] - zeroPoint) ** 2;
    }
  }
  return zeroPoint === null ? gaps / (want.length || 1) : Math.sqrt(gaps) / (Math.sqrt(sizes) || NOISE);
}
