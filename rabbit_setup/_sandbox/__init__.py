"""A throwaway RabbitMQ on loopback."""
