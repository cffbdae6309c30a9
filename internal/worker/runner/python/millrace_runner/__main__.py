"""The fork server's entry point."""

import gc

from . import client, forking, job

# Imports make little garbage, so collecting meanwhile only costs time.
gc.disable()
client.preload()
# Collections in a fork would otherwise write to, and so copy, every page of the parent.
gc.freeze()
gc.enable()
pipes = forking.serve()
job.run(pipes)
