"""The messages and stubs of hone.v1, which are generated when the package is built."""
