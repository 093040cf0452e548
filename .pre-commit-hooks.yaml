# The fixed flags are in `entry`, because a user's `args` replace the hook's own.
- id: vllint
  name: vllint
  description: Find the rows that would crash or corrupt vision-language training.
  entry: vllint scan --skip-non-datasets
  language: python
  files: &datasets (?i)\.((jsonl?|ndjson|csv|tsv|tar)(\.(gz|zstd?))?|tgz|parquet|pq|arrow|feather)$
  require_serial: true
- id: vllint-fix
  name: vllint fix
  description: Repair what is safe to repair, in place, and report the rest.
  entry: vllint fix --in-place --skip-non-datasets
  language: python
  files: *datasets
  require_serial: true
