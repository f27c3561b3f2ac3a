// Train on the iris dataset, watch the job, predict from JSON records, and fetch the weights.
//
//   neurond proto protos
//   node iris.js 127.0.0.1:50051 protos ../../tests/data/iris.csv

import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address, protoDirectory, csvPath] = process.argv.slice(2);
if (!csvPath) {
  console.error("usage: node iris.js HOST:PORT PROTO_DIRECTORY IRIS_CSV");
  process.exit(2);
}

// Return an object for each CSV row. All columns except "species" are numbers.
async function readFlowers(path) {
  const text = await readFile(path, "utf8");
  const lines = text.trim().split(/\r?\n/);
  const [header, ...rows] = lines.map((line) => line.split(","));
  return rows.map((cells) => {
    const flower = {};
    for (const [index, name] of header.entries()) {
      flower[name] = name === "species" ? cells[index] : Number(cells[index]);
    }
    return flower;
  });
}

// 1. Connect.
const packageDefinition = await protoLoader.load("neurond/v1/service.proto", {
  includeDirs: [protoDirectory],
  enums: String,
  longs: Number,
  defaults: true,
});
const { ModelService } = grpc.loadPackageDefinition(packageDefinition).neurond.v1;
const client = new ModelService(address, grpc.credentials.createInsecure());
const train = promisify(client.train.bind(client));
const predict = promisify(client.predict.bind(client));

// 2. Start a background job, and watch it until it ends.
const flowers = await readFlowers(csvPath);
let { job } = await train({
  name: "iris-node",
  data: { records: JSON.stringify(flowers) },
  target: ["species"],
  background: true,
});
for await (const update of client.watchJob({ id: job.id })) {
  job = update.job;
  console.log(`${job.state}: ${Math.round(100 * (job.progress?.done ?? 0))}%`);
}
if (job.failure) throw new Error(job.failure.message);
const model = `${job.model.name}:${job.model.version}`;
console.log(`${model} has a validation accuracy of ${job.model.summary.metrics.accuracy.toFixed(3)}`);

// 3. Predict.
const records = [
  { sepal_length: 5.1, sepal_width: 3.5, petal_length: 1.4, petal_width: 0.2 },
  { sepal_length: 6.9, sepal_width: null, petal_length: 5.9, petal_width: 2.3 }, // null is a missing value
];
const response = await predict({ model, data: { records: JSON.stringify(records) } });
console.log(`predicted: ${response.values.texts.join(", ")}`);
for (const warning of response.warnings) console.log(`warning: ${warning}`);

// 4. Fetch the weights. A large tensor arrives as several consecutive chunks.
const weights = new Map();
for await (const { tensors } of client.getWeights({ model })) {
  for (const { name, shape, values } of tensors) {
    const tensor = weights.getOrInsert(name, { shape, chunks: [] });
    tensor.chunks.push(values.numbers);
  }
}
for (const [name, { shape, chunks }] of weights) {
  if (name.startsWith("member0.layer")) console.log(`${name} (${shape}): ${chunks.flat().length} numbers`);
}
client.close();
