"""From files to a report: plan a job, run each shard, reduce the results."""
