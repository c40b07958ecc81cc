"""Networks trained with Lightning."""
