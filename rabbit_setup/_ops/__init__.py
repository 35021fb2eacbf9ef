"""Day-to-day operation: error queues, alerts and the scaling of workers."""
