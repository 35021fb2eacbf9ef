import sys

from rabbit_setup import Worker

Worker(sys.argv[1], sys.argv[2], lambda message: print(message.body.decode(), flush=True)).run()
