// Puts KafkaJS to work. The client script describes the arguments.
import console from "node:console";
import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners } = kafkajs;
const MESSAGES_PER_SEND = 100;

const [role, servers, topic, groupId] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: servers.split(","),
  // By default it logs to standard output, which is for the records.
  logCreator: () => (entry) => console.error(entry.log),
});

async function produce() {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  const messages = [];
  const flush = () => producer.send({ topic, compression: CompressionTypes.GZIP, messages: messages.splice(0) });
  for await (const line of createInterface({ input: process.stdin })) {
    const [key, value] = line.split(" ");
    if (messages.push({ key, value }) === MESSAGES_PER_SEND) await flush();
  }
  await flush();
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId });
  process.once("SIGTERM", () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) =>
      console.log(`${partition} ${message.offset} ${message.key} ${message.value}`),
  });
}

await (role === "produce" ? produce() : consume());
