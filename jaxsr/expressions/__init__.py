"""Expression trees: the operator table, their array encodings and the interpreter."""
