"""What passes between the coordinator and the sites, and how it gets there."""
