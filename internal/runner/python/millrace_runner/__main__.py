"""The warm parent's entry point."""

import gc

from . import client, forking, job

client.preload()
# Collections in a fork would otherwise write to, and so copy, every page of the parent.
gc.freeze()
pipes = forking.serve()
job.run(pipes)
