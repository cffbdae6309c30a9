# EXPORTS names the folder that the operator's system last exported, such as exports/1-monday.
storages:
  exports: {path: "${EXPORTS}"}
