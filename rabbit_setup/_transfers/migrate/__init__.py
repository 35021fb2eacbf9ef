"""`migrate`: carry the messages of the declared queues over from an old broker or vhost."""
