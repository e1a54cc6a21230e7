// Puts KafkaJS to work. The client script describes the arguments.
import console from "node:console";
import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners } = kafkajs;
const MESSAGES_PER_SEND = 50;

const [role, servers, topic, groupId] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: servers.split(","),
  // By default it logs to standard output, which is for the records.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function produce() {
  const admin = kafka.admin();
  await admin.connect();
  const partitionMetadata = (await admin.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions;
  await admin.disconnect();
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();

  // Each send is for one partition. When KafkaJS retries a send, it skips the brokers that have already answered,
  // and so drops the messages of a partition whose leadership has just moved to one of them.
  const partitioner = Partitioners.DefaultPartitioner();
  const queues = partitionMetadata.map(() => []);
  const flush = (queue) => producer.send({ topic, compression: CompressionTypes.GZIP, messages: queue.splice(0) });
  for await (const line of createInterface({ input: process.stdin })) {
    const [key, value] = line.split(" ");
    const queue = queues[partitioner({ topic, partitionMetadata, message: { key } })];
    if (queue.push({ key, value }) === MESSAGES_PER_SEND) await flush(queue);
  }
  for (const queue of queues) await flush(queue);
  await producer.disconnect();
}

async function consume() {
  // It looks for a new coordinator only after it has used up its retries on the dead one.
  const consumer = kafka.consumer({ groupId, sessionTimeout: 10_000, retry: { retries: 2 } });
  // `stop` leaves the group. A consumer that has crashed and restarted can keep the process alive even after `disconnect`.
  process.once("SIGTERM", () => consumer.stop().then(() => process.exit()));
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      console.log(`${partition} ${message.offset} ${message.key} ${message.value}`),
  });
}

await (role === "produce" ? produce() : consume());
