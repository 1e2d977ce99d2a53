"""hone within `torch.compile`. Nothing else in the package imports PyTorch."""
