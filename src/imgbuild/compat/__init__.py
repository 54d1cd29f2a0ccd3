"""Pure rules about architectures, drivers and verdicts. `data/` holds their tables."""
