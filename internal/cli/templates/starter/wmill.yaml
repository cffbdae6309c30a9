# This file marks the root of the workspace, for Millrace and for Windmill.
defaultTs: bun
includes:
  - f/**
