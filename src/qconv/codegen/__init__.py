"""From the vector language to machine code, for each instruction set."""
