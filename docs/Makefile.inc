EXTRA_DIST += docs/architecture.md docs/checkpoints.md docs/compatibility.md docs/coordination.md docs/performance.md
