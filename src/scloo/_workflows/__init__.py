"""The computation behind each function of `tl`, from validated arrays to result tables."""
