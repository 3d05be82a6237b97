"""What passes between the server and the sites, and how it gets there."""
