"""The decompositions. Each module holds those of one family of opcodes."""
