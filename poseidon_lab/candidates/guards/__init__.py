"""What keeps a choice from failing, or deciding otherwise, where the kernel as written does not."""
