EXTRA_DIST += docs/architecture.md docs/checkpoints.md docs/compatibility.md docs/performance.md
