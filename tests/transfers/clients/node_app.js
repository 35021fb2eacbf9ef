const manager = require("amqp-connection-manager");

const [url, queue] = process.argv.slice(2);
const channel = manager.connect([url]).createChannel({ setup: (raw) => raw.assertQueue(queue, { durable: true }) });

channel.consume(
  queue,
  (message) => {
    console.log(message.content.toString());
    channel.ack(message);
  },
  { prefetch: 10 },
);
