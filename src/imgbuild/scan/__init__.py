"""Files to facts: ELF files, fatbins, archives and package metadata. Nothing is run."""
