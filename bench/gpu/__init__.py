"""One backend beside another, and the checks of the CUDA path."""
