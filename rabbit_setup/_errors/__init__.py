"""Error queues, `unroutable` and other dead-letter queues."""
