# The fixed flags are in `entry`, because a user's `args` replace the hook's own.
- id: vllint
  name: vllint
  description: Scan the datasets that a commit changes, and the project of each trainer's config that it changes.
  entry: vllint scan --skip-non-datasets
  language: python
  files: (?i)\.((jsonl?|ndjson|csv|tsv|tar)(\.(gz|zstd?))?|tgz|parquet|pq|arrow|feather|ya?ml|sh|bash|sbatch|slurm)$|(^|/)(\.?vllint|pyproject)\.toml$
  require_serial: true
- id: vllint-project
  name: vllint project
  description: Scan the whole project on every commit, so that a deleted picture is found too.
  entry: vllint scan --skip-non-datasets --project
  language: python
  always_run: true
  pass_filenames: false
- id: vllint-fix
  name: vllint fix
  description: Repair what is safe to repair, in place, and report the rest.
  entry: vllint fix --in-place --skip-non-datasets
  language: python
  files: (?i)\.((jsonl?|ndjson|csv|tsv|tar)(\.(gz|zstd?))?|tgz|parquet|pq|arrow|feather)$
  require_serial: true
