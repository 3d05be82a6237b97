"""This package decodes images, volumes, masks and recordings into arrays."""
