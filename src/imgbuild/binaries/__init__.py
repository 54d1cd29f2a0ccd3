"""Readers of ELF files, fatbins and the archives that hold them: bytes in, facts out."""
