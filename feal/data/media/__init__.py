"""Images, volumes, masks and recordings as arrays."""
