"""`matrix check`, `lock` and `render`, which need no engine."""
