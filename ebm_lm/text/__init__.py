"""From files to integer arrays: the reader, the vocabulary and the named corpora."""
