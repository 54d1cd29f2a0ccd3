// One smoke test of tfjs-node, named by the argument. runner.py gives its input and checks it.
const tf = require('@tensorflow/tfjs-node-gpu');

const numbers = require('fs').readFileSync(0, 'utf8').trim().split(/\s+/).map(Number);

function read(type) {
  const shape = numbers.splice(0, numbers.shift());
  return tf.tensor(numbers.splice(0, shape.reduce((a, b) => a * b)), shape, type);
}

const rate = numbers.shift();
const [image, filter, table, ids] = ['float32', 'float32', 'float32', 'int32'].map(read);
const convolve = (weights) => tf.conv2d(image, weights, 1, 'valid');

const result = {
  conv2d: () => convolve(filter),
  embedding: () => {
    const [inputDim, outputDim] = table.shape;
    return tf.layers.embedding({inputDim, outputDim, weights: [table]}).apply(ids);
  },
  'train-step': () => {
    const weights = tf.variable(filter);
    tf.train.sgd(rate).minimize(() => convolve(weights).square().sum().div(2));
    return weights;
  },
}[process.argv[2]]();

if (tf.getBackend() !== 'tensorflow') throw new Error(`the backend is ${tf.getBackend()}`);
console.log([tf.backend().isUsingGpuDevice ? 'gpu' : 'cpu', ...result.dataSync()].join(' '));
