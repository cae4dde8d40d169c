// Runs a model that was compiled with `--target wasm`, in a browser or in Node.
// A tensor is {shape, data}. Types that JavaScript lacks are arrays of their bits.

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bfloat16: Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const PAGE_BYTES = 65536;
const MOST_BYTES = 2 ** 32;

const arrayOf = (spec) => ARRAYS[spec.dtype] ?? Uint8Array;
const countOf = (shape) => shape.reduce((count, size) => count * size, 1);

function checkedInput(spec, tensor) {
  const expected = `input '${spec.name}': expected ${spec.dtype} [${spec.shape}]`;
  if (!(tensor?.data instanceof arrayOf(spec))) throw new Error(`${expected} with its data in a ${arrayOf(spec).name}`);
  if (tensor.shape?.length !== spec.shape.length || countOf(tensor.shape) !== tensor.data.length)
    throw new Error(`${expected}, got ${tensor.data.length} elements with the shape [${tensor.shape}]`);
  return tensor;
}

class Model {
  #code;

  constructor(instance) {
    this.#code = instance.exports;
    Object.assign(this, JSON.parse(this.#text(this.#code.model_signature())));
  }

  // Takes and gives tensors by name.
  run(feeds) {
    const { memory, model_plan, model_run, __heap_base } = this.#code;
    let top = __heap_base.value >>> 0;
    const reserve = (bytes) => {
      const start = Math.ceil(top / 16) * 16;
      top = start + bytes;
      if (top + PAGE_BYTES > MOST_BYTES) throw new Error("the inputs are too large for WebAssembly's memory");
      memory.grow(Math.max(0, Math.ceil((top - memory.buffer.byteLength) / PAGE_BYTES) + 1));
      return start;
    };
    const place = (data) => {
      const start = reserve(data.byteLength);
      new data.constructor(memory.buffer, start, data.length).set(data);
      return start;
    };

    const inputs = this.inputs.map((spec) => checkedInput(spec, feeds[spec.name]));
    const sizes = place(BigInt64Array.from(inputs.flatMap((tensor) => tensor.shape), BigInt));
    const axes = this.outputs.flatMap((spec) => spec.shape).length;
    const plan = reserve(8 * (axes + 1));
    this.#check(model_plan(sizes, plan + 8, plan));
    const [workspaceBytes, ...outputSizes] = Array.from(new BigInt64Array(memory.buffer, plan, axes + 1), Number);
    const outputs = this.outputs.map((spec) => {
      const shape = outputSizes.splice(0, spec.shape.length);
      return { spec, shape, start: reserve(countOf(shape) * arrayOf(spec).BYTES_PER_ELEMENT) };
    });

    const inputList = place(Uint32Array.from(inputs, (tensor) => place(tensor.data)));
    const outputList = place(Uint32Array.from(outputs, (output) => output.start));
    this.#check(model_run(sizes, inputList, outputList, reserve(workspaceBytes)));
    return Object.fromEntries(outputs.map(({ spec, shape, start }) => (
      [spec.name, { shape, data: new (arrayOf(spec))(memory.buffer, start, countOf(shape)).slice() }]
    )));
  }

  #text(address) {
    const bytes = new Uint8Array(this.#code.memory.buffer, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  #check(message) {
    if (message !== 0) throw new Error(this.#text(message));
  }
}

// `source` is the module's bytes, or the response to a `fetch` of it.
export async function load(source) {
  const given = await source;
  const { instance } = await WebAssembly.instantiate(given.arrayBuffer ? await given.arrayBuffer() : given);
  return new Model(instance);
}
